// How values are spelled in messages, and read back from what users type.
#pragma once

#include <ostream>
#include <span>
#include <sstream>
#include <string>
#include <string_view>

#include "tilery/gemm.h"
#include "tilery/quantize.h"

namespace tilery {

std::ostream& operator<<(std::ostream& out, DType dtype);             // bf16
std::ostream& operator<<(std::ostream& out, Activation activation);   // gelu
std::ostream& operator<<(std::ostream& out, Raster raster);           // along_m
std::ostream& operator<<(std::ostream& out, Schedule schedule);       // stream_k
std::ostream& operator<<(std::ostream& out, Reduction reduction);     // ordered
std::ostream& operator<<(std::ostream& out, Loader loader);           // cp_async
std::ostream& operator<<(std::ostream& out, Precision precision);     // bf16x9
std::ostream& operator<<(std::ostream& out, ScaleRule rule);          // round_up
std::ostream& operator<<(std::ostream& out, ScaleLayout layout);      // interleaved
std::ostream& operator<<(std::ostream& out, Device device);           // cuda:0
std::ostream& operator<<(std::ostream& out, const Dims& dims);        // [4096, 1001]
std::ostream& operator<<(std::ostream& out, const TensorView& view);  // bf16 [4096, 1001]
std::ostream& operator<<(std::ostream& out, TileShape tile);          // 128x256x64
std::ostream& operator<<(std::ostream& out, ClusterShape cluster);    // 2x1

/// A byte count that prints as "1.5 GiB".
struct Bytes {
  double count;
};
std::ostream& operator<<(std::ostream& out, Bytes bytes);

/// Each throws InvalidArgument with the valid names. `subject` begins the message, as in "gemm: `out_dtype`".
DType parse_dtype(std::string_view name, std::string_view subject);
/// `otherwise` follows the valid names, as in ", or a format".
DType parse_dtype(std::string_view name, std::string_view subject, std::span<const DType> valid,
                  std::string_view otherwise = "");
Activation parse_activation(std::string_view name);
Raster parse_raster(std::string_view name);
Schedule parse_schedule(std::string_view name);
Reduction parse_reduction(std::string_view name);
Loader parse_loader(std::string_view name);
Precision parse_precision(std::string_view name);
ScaleRule parse_scale_rule(std::string_view name);
ScaleLayout parse_scale_layout(std::string_view name, std::string_view subject);

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream out;
  out.imbue(std::locale::classic());  // Kernel source is built here too, and must not gain digit separators.
  (out << ... << parts);
  return out.str();
}

/// "a, b or c".
template <class Range>
std::string alternatives(const Range& values) {
  std::string text;
  std::size_t left = std::size(values);
  for (const auto& value : values) {
    --left;
    text += concat(value, left > 1 ? ", " : left == 1 ? " or " : "");
  }
  return text;
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(const Parts&... parts) {
  throw InvalidArgument(concat(parts...));
}

[[noreturn]] inline void refuse_name(std::string_view subject, std::string_view name, std::string_view valid) {
  refuse(subject, " is \"", name, "\", but must be ", valid, '.');
}

}  // namespace tilery
