// The names of formats, and which formats there can be.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <span>
#include <string_view>

#include "tilery/quantized.h"

namespace tilery {

struct NamedFormat {
  std::string_view name;
  Format format;
};

inline constexpr DType element_types[] = {DType::e4m3, DType::e5m2, DType::e2m1,  DType::e2m3,
                                          DType::e3m2, DType::int8, DType::uint8, DType::int4};
inline constexpr DType scale_types[] = {fp32, bf16, fp16, DType::ue8m0, DType::ue4m3, DType::ue5m3};

/// Frameworks have no ue4m3, so they hold such scales as e4m3.
constexpr DType scale_meaning(DType type) { return type == DType::e4m3 ? DType::ue4m3 : type; }

std::span<const NamedFormat> format_presets();
std::optional<Format> find_format(std::string_view name);
std::optional<std::string_view> preset_name(const Format& format);
bool is_valid(const Format& format);

std::ostream& operator<<(std::ostream& out, BlockShape block);      // 1x128, 1xall
std::ostream& operator<<(std::ostream& out, const Format& format);  // nvfp4, Format(e2m1, ue5m3, 1x32)

/// Each throws InvalidArgument with what is valid. `subject` begins the message, as in "quantize: `format`".
Format parse_format(std::string_view name, std::string_view subject);
void check_format(const Format& format, std::string_view subject);

/// Along one axis. An empty axis still has one block if that is the whole of it.
inline std::int64_t block_count(std::int64_t size, int side) {
  return side == whole_axis ? 1 : size / side + (size % side != 0 ? 1 : 0);
}

}  // namespace tilery
