#include "ops/head_params.h"

#include <algorithm>
#include <utility>

#include "plan/gemm_layout.h"

namespace tilery {

TensorView swap_heads_and_tokens(TensorView view) {
  std::swap(view.shape[1], view.shape[2]);
  std::swap(view.strides[1], view.strides[2]);
  return view;
}

HeadTensor head_tensor(const std::optional<TensorView>& view, bool packed) {
  if (!view) return {};
  const auto stride = [&](int axis) { return axis < view->rank() ? stride_bytes(*view, axis) : 0; };
  return {static_cast<char*>(view->data), stride(packed ? 2 : 0), stride(1), stride(2), stride(3)};
}

HeadScaleParams scale_params(const ScaleOperand& scale, const AttentionOperands& operands) {
  const HeadTensor tensor = head_tensor(scale.tensor);
  return {.data = tensor.data,
          .sequence_stride_bytes = tensor.origin_stride_bytes,
          .head_stride_bytes = tensor.head_stride_bytes,
          .value = scale.value,
          .by_kv_head = scale.tensor && scale.tensor->shape[1] == operands.k.shape[2]};
}

CacheParams cache_params(const AttentionOperands& operands) {
  return {.lengths = strided_vector(operands.cache_seqlens),
          .length = static_cast<int>(operands.cached),
          .capacity = static_cast<int>(operands.capacity())};
}

PageParams page_params(const AttentionOperands& operands) {
  if (!operands.page_table) return {};
  const HeadTensor table = head_tensor(operands.page_table);
  return {.table = table.data,
          .sequence_stride_bytes = table.origin_stride_bytes,
          .entry_stride_bytes = table.head_stride_bytes,
          .size = Divider(static_cast<u32>(std::max<std::int64_t>(operands.k.shape[1], 1))),
          .count = static_cast<u32>(std::min<std::int64_t>(operands.k.shape[0], 1U << 31))};
}

ResultParams result_params(const AttentionOperands& operands) {
  const bool packed = operands.cu_seqlens_q.has_value();
  return {.out = head_tensor(swap_heads_and_tokens(operands.out), packed),
          .lse = head_tensor(operands.lse, packed),
          .columns = static_cast<int>(operands.out.shape[3]),
          .sinks = strided_vector(operands.sinks),
          .sink_type = operands.sinks ? operands.sinks->dtype : fp32};
}

}  // namespace tilery
