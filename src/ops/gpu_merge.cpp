#include "ops/gpu_merge.h"

#include <algorithm>
#include <array>

#include "attention/merge_params.h"
#include "ops/head_params.h"
#include "ops/memo.h"
#include "plan/attention_kernels.h"
#include "plan/gemm_layout.h"

namespace tilery {
namespace {

bool has_whole_vectors(const TensorView& view) {
  return view.shape[3] % MergedRows::lane_columns == 0 &&
         row_alignment_bytes(matrix_batch(view)) >= MergedRows::lane_columns * size_bytes(view.dtype);
}

MergedRows rows_of(const TensorView& out, const ResultParams& result) {
  return {.result = result,
          .count = static_cast<u32>(out.shape[0] * out.shape[1] * out.shape[2]),
          .heads = Divider(static_cast<u32>(out.shape[2])),
          .tokens = Divider(static_cast<u32>(out.shape[1])),
          .whole_vectors = has_whole_vectors(out)};
}

}  // namespace

void merge_on_gpu(const std::shared_ptr<Driver>& driver, const MergeOperands& operands, Stream stream) {
  thread_local Memo<DType, Kernel, 16> kernels;
  const auto& [a, b, out] = operands.out;
  const auto& [a_lse, b_lse, lse] = operands.lse;
  const Kernel kernel =
      kernels.get(driver, out.dtype, [&] { return driver->load(merge_pair_source(operands.out[2].dtype)); });
  const ResultParams result{.out = head_tensor(swap_heads_and_tokens(out)),
                            .lse = head_tensor(lse),
                            .columns = static_cast<int>(out.shape[3])};
  MergePairParams params{.rows = rows_of(out, result),
                         .outs = {head_tensor(swap_heads_and_tokens(a)), head_tensor(swap_heads_and_tokens(b))},
                         .lses = {head_tensor(a_lse), head_tensor(b_lse)}};
  params.rows.whole_vectors = std::ranges::all_of(operands.out, has_whole_vectors);
  const std::array inputs{&a, &b, &a_lse, &b_lse};
  const std::array more_outputs{&lse};
  const LaunchQueue queue{*driver, stream, {.inputs = inputs, .output = &out, .more_outputs = more_outputs}};
  queue.launch(kernel, {.ctas = ceil_div<u32>(params.rows.count, MergedRows::warps), .threads = MergedRows::threads},
               params);
}

void launch_merge_of_parts(const LaunchQueue& queue, Kernel kernel, const TensorView& out,
                           const AttentionParams& attention, bool is_limited) {
  const u32 resident_ctas = is_limited ? 1 : 4;  // On one SM.
  const AttentionOrder& order = attention.order;
  MergePartsParams params{.rows = rows_of(out, attention.result),
                          .parts = attention.parts,
                          .v_tiles = Divider(order.v_tiles),
                          .pieces = Divider(ceil_div(order.tile_v, MergedRows::warp_columns))};
  const u32 pieces = params.rows.count * order.v_tiles * params.pieces.divisor();
  const u32 ctas = std::min(ceil_div<u32>(pieces, MergedRows::warps), resident_ctas * attention.ctas);
  params.warps = ctas * MergedRows::warps;
  queue.launch(kernel, {.ctas = ctas, .threads = MergedRows::threads}, params);
}

}  // namespace tilery
