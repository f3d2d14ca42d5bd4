#include "plan/attention_plan.h"

#include <algorithm>

#include "core/text.h"
#include "plan/attention_tiles.h"
#include "plan/gemm_layout.h"
#include "plan/targets.h"

namespace tilery {
namespace {

ScoreRules rules_of(const AttentionOperands& operands) {
  ScoreRules rules{.caps = operands.softcap > 0, .alibi = operands.alibi_slopes.has_value()};
  if (const auto& mask = operands.mask) {
    rules.mask = mask->dtype == bf16   ? MaskKind::bf16
                 : mask->dtype == fp16 ? MaskKind::fp16
                 : mask->dtype == fp32 ? MaskKind::fp32
                                       : MaskKind::boolean;
    rules.dense_mask = mask->strides[-1] == 1 || mask->shape[-1] <= 1;
  }
  const bool usual_scale = operands.scale > 0x1p-60F && operands.scale < 0x1p60F;
  rules.scales = !usual_scale || rules.needs_scaled_scores();
  return rules;
}

bool suits_tma(const TensorView& view) {
  const auto suits = [&](int axis) {
    return stride_bytes(view, axis) >= 0 && stride_bytes(view, axis) < max_tma_stride_bytes;
  };
  return view.empty() ||
         (row_alignment_bytes(matrix_batch(view)) == tma_alignment_bytes && suits(0) && suits(1) && suits(2));
}

}  // namespace

AttentionPlan plan_attention(const AttentionOperands& operands, const GpuDescription& gpu) {
  require_kernels_for(gpu, "attention");
  const TensorView& q = operands.q;
  const TensorView& out = operands.out;
  const auto v_dim = static_cast<int>(out.shape[3]);
  const int v_tiles = ceil_div(v_dim, AttentionConfig::most_tile_v);
  const AttentionConfig c =
      with_tile({.input = q.dtype,
                 .dim = round_up<int>(static_cast<int>(q.shape[3]), AttentionConfig::mma_k),
                 .tile_v = round_up<int>(ceil_div(v_dim, v_tiles), AttentionConfig::mma_k),
                 .half_sums = operands.fast_accumulate,
                 .whole_vectors = v_dim % 8 == 0 && row_alignment_bytes(matrix_batch(out)) == tma_alignment_bytes,
                 .rules = rules_of(operands)},
                gpu.shared_bytes_per_cta);
  const auto sms = static_cast<u32>(std::min(operands.sm_limit.value_or(gpu.sm_count), gpu.sm_count));
  const auto kv_heads = static_cast<u32>(operands.k.shape[2]);
  const bool uneven = operands.right < max_attention_tokens;
  const AttentionOrder order{.tile_q = c.tile_q(),
                             .tile_keys = c.tile_keys,
                             .tile_v = c.tile_v,
                             .v_tiles = static_cast<u32>(v_tiles),
                             .kv_heads = kv_heads,
                             .heads_per_kv = static_cast<u32>(q.shape[2]) / std::max(kv_heads, 1U),
                             .left = operands.left,
                             .right = operands.right,
                             .top_left = operands.top_left,
                             .tail_tiles = uneven ? 3 * sms : 1,
                             .cached_keys = static_cast<u32>(gpu.l2_bytes * 2 / 3 / ((c.dim + v_dim) * sizeof(u16)))};
  const auto queries = static_cast<int>(q.shape[1]);
  u64 tiles = u64{order.tiles_per_kv_head(queries)} * q.shape[0];
  if (operands.cu_seqlens_q && queries > 0) tiles += u64{order.tiles_per_kv_head(1)} * (operands.sequences() + 1);
  return {.config = c,
          .order = order,
          .ctas = static_cast<u32>(std::min<u64>(tiles * kv_heads, sms)),
          .repacks = {!suits_tma(q), !suits_tma(operands.k), !suits_tma(operands.v)}};
}

std::string AttentionPlan::describe() const {
  const AttentionConfig& c = config;
  return concat("sm90_attention ", c.tile_q(), 'x', c.tile_keys, ", head ", c.dim, '/', c.tile_v,
                order.v_tiles > 1 ? concat(" in ", order.v_tiles, " passes") : "", ", stages ", c.q_stages, '/',
                c.k_stages, '/', c.v_stages, c.k_pieces > 1 ? concat(", K in ", c.k_pieces, " pieces") : "",
                c.half_sums ? ", fp16 sums" : "", repacks != std::array<bool, 3>{} ? ", inputs repacked" : "");
}

}  // namespace tilery
