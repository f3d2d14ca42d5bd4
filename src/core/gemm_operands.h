#pragma once

#include <optional>

#include "tilery/tensor.h"

namespace tilery {

/// A valid GEMM with numpy's rules already applied: the matrices all have the same rank, 2 or more, and the same batch
/// shape. A broadcast axis has stride 0.
struct GemmOperands {
  TensorView a;                    // (batch..., M, K)
  TensorView b;                    // (batch..., K, N)
  TensorView d;                    // (batch..., M, N)
  std::optional<TensorView> c;     // (batch..., M, N); absent when beta is 0
  std::optional<TensorView> bias;  // (N)
  double alpha = 1;
  double beta = 0;
  Activation activation = Activation::none;
};

}  // namespace tilery
