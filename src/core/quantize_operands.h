#pragma once

#include "core/gemm_operands.h"
#include "numbers/scale.h"

namespace tilery {

/// A valid call of `quantize` or `dequantize`, in terms of the matrices as they are stored. All views but the global
/// scale have the same rank, 2 or more, and the same batch shape.
struct QuantizeOperands {
  TensorView values;
  TensorView codes;  // With the shape of the values, the type of the elements, and strides in bytes.
  Scaling scaling;
  std::optional<numbers::ScaleRecipe> recipe;         // Present if the scales are to be written.
  std::optional<numbers::ScaleRecipe> global_recipe;  // Likewise.
  bool one_scale = false;                             // The scale that is written serves the whole batch.
};

/// A valid call of `convert_scales`. Both have scales of the same shape and width, as they are stored.
struct ConvertScalesOperands {
  Scaling from;
  Scaling to;
};

}  // namespace tilery
