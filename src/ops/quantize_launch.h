// Which kernels a call of `quantize`, `dequantize` or `convert_scales` launches, and how their threads divide the
// matrices.
#pragma once

#include <vector>

#include "convert/quantize_params.h"
#include "core/quantize_operands.h"
#include "runtime/driver.h"

namespace tilery {

struct ConvertLaunch {
  ConvertConfig config;
  ConvertParams params;
  LaunchShape shape;
  int counters = 0;  // How many it needs in `params.counters`.
};

/// In order. There are at most three: for the global scale, the scales and the codes.
std::vector<ConvertLaunch> quantize_launches(const QuantizeOperands& operands, const GpuDescription& gpu);
std::vector<ConvertLaunch> dequantize_launches(const QuantizeOperands& operands);
std::vector<ConvertLaunch> convert_scales_launches(const ConvertScalesOperands& operands);

}  // namespace tilery
