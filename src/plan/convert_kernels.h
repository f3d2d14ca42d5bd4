// The kernels of `quantize`, `dequantize` and `convert_scales`.
#pragma once

#include <vector>

#include "convert/quantize_params.h"
#include "plan/catalogue.h"

namespace tilery {

inline constexpr ConvertConfig convert_scales_config{Conversion::convert_scales, DType::uint8, DType::uint8,
                                                     DType::uint8, false};

KernelSource convert_source(const ConvertConfig& config);

/// Whether a conversion to or from the format may launch it, with some values and layout.
bool serves(const ConvertConfig& config, const Format& format);

/// The cover has each conversion with each of its types and widths, but not with each pair of them.
std::vector<ConvertConfig> convert_configs(Coverage coverage);

}  // namespace tilery
