#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "attention/config.h"
#include "core/attention_operands.h"
#include "core/gpu.h"
#include "plan/attention_cuts.h"

namespace tilery {

struct AttentionPlan {
  AttentionConfig config;
  AttentionOrder order;
  u32 ctas = 0;                   // None, if there is no query.
  std::array<bool, 3> repacks{};  // Whether q, k and v are copied first, as their rows are not dense and aligned.
  CutPlan cuts;
  bool appends = false;

  [[nodiscard]] std::string describe() const;
  /// All that it launches.
  [[nodiscard]] std::vector<KernelSource> kernels() const;
};

/// For a view whose rows are gathered along these two axes. Nothing, if 32 bits are too few.
std::optional<RowSteps> row_steps(const TensorView& view, int outer_axis, int inner_axis);

/// Whether a GPU with those instructions takes such queries. Under 16-bit ones, all take keys and values of 8 bits.
bool can_attend(DType input, int target);
std::vector<DType> query_types(int target);

/// It looks at no memory, so the views may have none.
AttentionPlan plan_attention(const AttentionOperands& operands, const GpuDescription& gpu);

}  // namespace tilery
