#include "ops/append_launch.h"

#include <algorithm>

#include "attention/append_params.h"
#include "ops/head_params.h"
#include "plan/gemm_layout.h"

namespace tilery {
namespace {

Divider divider_for(std::int64_t size) { return Divider(static_cast<u32>(std::max<std::int64_t>(size, 1))); }

AppendJob job_for(const TensorView& from, const TensorView& to, const std::optional<TensorView>& bounds, bool is_cached,
                  u32 first_warp) {
  return {.end_warp = first_warp + static_cast<u32>(from.shape[0] * from.shape[1] * from.shape[2]),
          .heads = divider_for(from.shape[2]),
          .tokens = divider_for(from.shape[1]),
          .bounds = strided_vector(bounds),
          .columns = static_cast<int>(from.shape[3]),
          .from = head_tensor(swap_heads_and_tokens(from), bounds.has_value()),
          .to = head_tensor(swap_heads_and_tokens(to), bounds && !is_cached),
          .from_type = from.dtype,
          .to_type = to.dtype,
          .advances = true,
          .is_cached = is_cached};
}

HeadTensor table_of(const TensorView& view) {
  return {.data = static_cast<char*>(view.data),
          .row_stride_bytes = stride_bytes(view, 0),
          .column_stride_bytes = stride_bytes(view, 1)};
}

}  // namespace

void launch_append(const LaunchQueue& queue, Kernel kernel, const AttentionOperands& operands,
                   const TensorView& turned_q) {
  if (!operands.new_k) return;
  AppendParams params{.sequences = static_cast<u32>(operands.sequences()),
                      .cache = cache_params(operands),
                      .pages = page_params(operands)};
  auto& [k, v, q] = params.jobs;
  k = job_for(*operands.new_k, operands.k, operands.cu_seqlens_new, true, 0);
  k.scale = scale_params(operands.k_scale, operands);
  v.end_warp = k.end_warp;
  if (operands.new_v) {
    v = job_for(*operands.new_v, operands.v, operands.cu_seqlens_new, true, k.end_warp);
    v.scale = scale_params(operands.v_scale, operands);
  }
  q.end_warp = v.end_warp;
  if (const auto& rotary = operands.rotary) {
    q = job_for(operands.q, turned_q, operands.cu_seqlens_q, false, v.end_warp);
    q.advances = rotary->queries_advance;
    q.pairs = k.pairs = static_cast<int>(rotary->cos.shape[1]);
    params.cos = table_of(rotary->cos);
    params.sin = table_of(rotary->sin);
    params.last_position = static_cast<int>(std::min(rotary->cos.shape[0] - 1, 2 * max_attention_tokens));
    params.rotary_type = rotary->cos.dtype;
    params.interleaved = rotary->interleaved;
  }
  if (q.end_warp > 0)
    queue.launch(kernel, {.ctas = ceil_div<u32>(q.end_warp, AppendParams::warps), .threads = AppendParams::threads},
                 params);
}

}  // namespace tilery
