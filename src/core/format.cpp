#include "core/format.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/text.h"
#include "numbers/codes.h"

namespace tilery {
namespace {

constexpr NamedFormat presets[] = {{"fp8", formats::fp8},
                                   {"fp8_row", formats::fp8_row},
                                   {"fp8_1x128", formats::fp8_1x128},
                                   {"fp8_128x128", formats::fp8_128x128},
                                   {"int8_row", formats::int8_row},
                                   {"int4", formats::int4},
                                   {"nvfp4", formats::nvfp4},
                                   {"mxfp4", formats::mxfp4},
                                   {"mxfp6", formats::mxfp6},
                                   {"mxfp8", formats::mxfp8}};

}  // namespace

std::span<const NamedFormat> format_presets() { return presets; }

std::optional<Format> find_format(std::string_view name) {
  const auto* found = std::ranges::find(presets, name, &NamedFormat::name);
  return found != std::end(presets) ? std::optional(found->format) : std::nullopt;
}

std::optional<std::string_view> preset_name(const Format& format) {
  const auto* found = std::ranges::find(presets, format, &NamedFormat::format);
  return found != std::end(presets) ? std::optional(found->name) : std::nullopt;
}

bool is_valid(const Format& format) {
  return std::ranges::count(element_types, format.element) > 0 && std::ranges::count(scale_types, format.scale) > 0 &&
         format.block.rows > 0 && format.block.columns > 0;
}

std::ostream& operator<<(std::ostream& out, BlockShape block) {
  const auto side = [](int size) { return size == whole_axis ? "all" : concat(size); };
  return out << side(block.rows) << 'x' << side(block.columns);
}

std::ostream& operator<<(std::ostream& out, const Format& format) {
  if (const auto name = preset_name(format)) return out << *name;
  return out << "Format(" << format.element << ", " << format.scale << ", " << format.block << ')';
}

Format parse_format(std::string_view name, std::string_view subject) {
  if (const auto format = find_format(name)) return *format;
  std::vector<std::string_view> names;
  for (const NamedFormat& preset : presets) names.push_back(preset.name);
  refuse_name(subject, name, alternatives(names));
}

void check_format(const Format& format, std::string_view subject) {
  if (is_valid(format)) return;
  refuse(subject, " is ", format, ", but elements must be ", alternatives(element_types), "; scales must be ",
         alternatives(scale_types), "; and each side of a block must be 1 or more, or the whole axis.");
}

Dims Quantized::shape() const {
  Dims result = codes.shape;
  if (result.size() > 0 && numbers::width_bits(format.element) == 4)
    result[-1] = columns.value_or(2 * static_cast<std::uint64_t>(result[-1]));  // An absurd size wraps.
  if (result.size() > 1 && is_transposed) std::swap(result[-1], result[-2]);
  return result;
}

Quantized Quantized::transposed() const {
  if (codes.rank() < 2)
    refuse("transposed: the quantized tensor (", format, ' ', shape(), ") needs at least two axes.");
  Quantized result = *this;
  result.is_transposed = !is_transposed;
  return result;
}

Dims Prepared::shape() const {
  Dims result = stored_shape;
  if (result.size() > 1 && is_transposed) std::swap(result[-1], result[-2]);
  return result;
}

Prepared Prepared::transposed() const {
  Prepared result = *this;
  result.is_transposed = !is_transposed;
  return result;
}

}  // namespace tilery
