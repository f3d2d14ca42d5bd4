// Quantizes and dequantizes made-up values with the kernels, and compares every byte with the CPU's.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "convert/quantize_params.h"
#include "tilery/quantize.h"
#include "trial/gemm_trial.h"
#include "trial/layout.h"

namespace tilery {

struct QuantizeCase {
  std::string name;
  Dims shape;
  Format format;
  DType values = bf16;
  Storage values_storage;
  Storage codes_storage;
  Storage scales_storage;
  QuantizeOptions options;
  bool has_zeros = false;
  bool has_global_scale = numbers::takes_global_scale(format.scale) || options.given_global_scale;
  bool one_scale = false;
  std::optional<DType> scales_type;
  bool has_group_index = false;  // For `dequantize` alone. Some of its indices are out of range.
  bool interleaves = false;      // The scales are converted there and back, and `dequantize` reads interleaved ones.
};

/// On a GPU, or on the CPU inside an `Emulation`. The report counts bytes, of all tensors and the gaps between them.
TrialReport run_trial(const QuantizeCase& test, Device device);

/// In the order of their launches.
std::vector<ConvertConfig> launched_kernels(const QuantizeCase& test);

/// The part of `tilery selftest` for these kernels. It is empty on the CPU, which is their reference.
std::vector<QuantizeCase> quantize_cases(Device device);

}  // namespace tilery
