#pragma once

#include <cstdint>
#include <optional>

#include "core/gemm_operands.h"

namespace tilery {

/// What the groups share out.
enum class Split : unsigned char { rows, k, columns, masked };

/// A valid grouped GEMM whose groups lie in common tensors.
struct GroupedOperands {
  /// As if every group took all of the split axis: the batch is (G), and what the groups share has a stride of 0 there.
  GemmOperands whole;
  Split split = Split::rows;
  std::optional<TensorView> sizes;  // int32 (G). Absent only if it is masked, and every group is full.
  std::optional<TensorView> alphas;
  std::optional<TensorView> betas;
  std::optional<std::int64_t> typical_size;
  bool clears_masked_rows = false;  // For a result that is new.

  [[nodiscard]] std::int64_t groups() const { return whole.d.shape[0]; }
  /// Of the split axis.
  [[nodiscard]] std::int64_t length() const {
    return split == Split::k ? whole.a.shape[-1] : whole.d.shape[split == Split::columns ? -1 : -2];
  }
};

/// A valid layer of experts. Both products are described as if every expert took every token, so their batch is (E).
struct MoeOperands {
  GemmOperands up;    // Its a is x. Its d, (E, T, I), has the type of x and no memory.
  GemmOperands down;  // Its a is that d. Its d is the layer's result, with a stride of 0 along E.
  TensorView expert_ids;
  TensorView expert_weights;
};

}  // namespace tilery
