#include "plan/attention_plan.h"

#include <algorithm>
#include <numeric>

#include "core/text.h"
#include "plan/attention_kernels.h"
#include "plan/attention_portable_tiles.h"
#include "plan/attention_tiles.h"
#include "plan/gemm_kernels.h"
#include "plan/gemm_layout.h"
#include "plan/targets.h"

namespace tilery {
namespace {

// The merge counts pieces of rows in 31 bits.
constexpr std::int64_t max_serving_rows = 1 << 28;

std::int64_t result_rows(const AttentionOperands& operands) {
  return operands.q.shape[0] * operands.q.shape[1] * operands.q.shape[2];
}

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

/// Without a cache, that form is for heads to pack or keys to cut.
bool serves(const AttentionOperands& operands, int target) {
  if (operands.has_cache() || operands.batch_invariant) return true;
  const bool packs_heads = operands.q.shape[2] > operands.k.shape[2] && !operands.cu_seqlens_q &&
                           operands.q.shape[1] <= AttentionConfig::warpgroup_rows;
  return (packs_heads || may_have_fixed_cuts(operands, target)) && result_rows(operands) <= max_serving_rows;
}

/// What a tile for serving should hold. One warpgroup would be slow on a prompt that is packed among decodes.
std::int64_t rows_to_serve(const AttentionOperands& operands, std::int64_t heads_per_kv) {
  constexpr int prompt_tokens = 512;
  const bool may_have_prompt = operands.cu_seqlens_q && operands.q.shape[1] - operands.sequences() >= prompt_tokens;
  return std::max<std::int64_t>(heads_per_kv * mean_queries(operands),
                                may_have_prompt ? 2 * AttentionConfig::warpgroup_rows : 0);
}

/// Each of two warpgroups reads whole panels of K's stages.
void make_latent_if_possible(AttentionConfig& c, int v_tiles, const GpuDescription& gpu) {
  constexpr int panel_columns = panel_row_bytes / sizeof(u16);
  const int tile_v = v_tiles == 1 ? c.tile_v : round_up(c.tile_v, panel_columns);
  if (size_bytes(c.input) == 1 || v_tiles * tile_v > round_up(c.dim, panel_columns)) return;
  AttentionConfig latent = c;
  latent.latent = true;
  latent.v_groups = v_tiles;
  latent.tile_v = tile_v;
  latent.half_sums = c.half_sums && !c.has_codes();
  if (!c.portable() || has_portable_tile(latent, gpu.shared_bytes_per_cta)) c = latent;
}

/// A box would also bring the slots just before a window.
Paging paging_of(const AttentionOperands& operands, bool has_tma) {
  if (!operands.page_table) return Paging::none;
  const bool suits_boxes = operands.k.shape[1] % page_box_rows == 0 && operands.left == max_attention_tokens;
  return has_tma && suits_boxes ? Paging::boxes : Paging::rows;
}

/// Whose instructions the kernel keeps to.
int target_of(const AttentionOperands& operands, const GpuDescription& gpu) {
  require_kernels_for(gpu, "attention");
  const auto require = [&](bool holds, const auto&... rest) {
    if (!holds) refuse("attention: the ", gpu.name, " is sm_", gpu.capability, ", and ", rest...);
  };
  require(gpu.is_hopper() || operands.kernel != AttentionKernel::sm90,
          "does not run the `kernel` sm90_attention. Leave it unset.");
  if (!can_attend(operands.q.dtype, gpu.target())) {
    require(false, "cannot multiply queries of ", operands.q.dtype, ". There `q` may be ",
            alternatives(query_types(gpu.target())),
            ", and under 16-bit queries `k` and `v` may also be FP8 or int8. Convert it.");
  }
  return operands.kernel == AttentionKernel::portable ? std::min(gpu.target(), newest_portable_target) : gpu.target();
}

bool has_whole_vectors(const TensorView& view) {
  return view.shape[3] * size_bytes(view.dtype) % tma_alignment_bytes == 0;
}

AttentionConfig untiled_config(const AttentionOperands& operands, const GpuDescription& gpu) {
  const int target = target_of(operands, gpu);
  const TensorView& out = operands.out;
  const auto v_dim = static_cast<int>(out.shape[3]);
  const int v_tiles = ceil_div(v_dim, AttentionConfig::most_tile_v);
  const int step_columns = AttentionConfig::mma_k * 2 / size_bytes(operands.q.dtype);
  AttentionConfig c{
      .input = operands.q.dtype,
      .dim = round_up(static_cast<int>(operands.q.shape[3]), step_columns),
      .tile_v = round_up<int>(ceil_div(v_dim, v_tiles), AttentionConfig::mma_k),
      .half_sums = operands.fast_accumulate && target >= least_fp16_sums_target,
      .whole_vectors = has_whole_vectors(out) && row_alignment_bytes(matrix_batch(out)) == tma_alignment_bytes,
      .rules = rules_of(operands),
      .cache = operands.k.dtype,
      .output = out.dtype,
      .serves = serves(operands, target),
      .target = target};
  c.paging = paging_of(operands, !c.portable());
  if (c.portable()) c.whole_vectors = c.whole_vectors && has_whole_vectors(operands.k) && has_whole_vectors(operands.v);
  // That form has other blocks, and so other bits.
  if ((operands.has_cache() || operands.batch_invariant) && operands.is_latent())
    make_latent_if_possible(c, v_tiles, gpu);
  return c;
}

/// The number that makes the fewest tiles. Of those it is the least, since the tiles of different heads run side by
/// side and so share their keys in L2.
u32 heads_to_pack(std::int64_t heads_per_kv, std::int64_t queries, std::int64_t tile_q) {
  const auto tiles = [&](std::int64_t heads) { return heads_per_kv / heads * ceil_div(heads * queries, tile_q); };
  std::int64_t best = 1;
  for (std::int64_t heads = 2; heads <= std::min(heads_per_kv, tile_q); ++heads) {
    if (heads_per_kv % heads == 0 && tiles(heads) < tiles(best)) best = heads;
  }
  return static_cast<u32>(best);
}

}  // namespace

std::optional<RowSteps> row_steps(const TensorView& view, int outer_axis, int inner_axis) {
  const std::int64_t outer = stride_bytes(view, outer_axis);
  const std::int64_t inner = stride_bytes(view, inner_axis);
  const std::int64_t unit = std::gcd(std::gcd(outer, inner), std::int64_t{1} << 31);
  const std::int64_t span = (view.shape[outer_axis] - 1) * outer + (view.shape[inner_axis] - 1) * inner;
  if (span / unit >= RowSteps::none) return std::nullopt;
  return RowSteps{static_cast<u32>(unit), static_cast<u32>(outer / unit), static_cast<u32>(inner / unit)};
}

bool can_attend(DType input, int target) {
  return target >= (is_fp8(input) ? 89 : input == bf16 ? 80 : input == DType::int8 ? 75 : 70);
}

std::vector<DType> query_types(int target) {
  std::vector<DType> types{bf16, fp16, DType::e4m3, DType::e5m2, DType::int8};
  std::erase_if(types, [&](DType type) { return !can_attend(type, target); });
  return types;
}

AttentionPlan plan_attention(const AttentionOperands& operands, const GpuDescription& gpu) {
  const auto kv_heads = static_cast<u32>(operands.k.shape[2]);
  const std::int64_t heads_per_kv = operands.q.shape[2] / std::max(kv_heads, 1U);
  const AttentionConfig c = with_tile(untiled_config(operands, gpu), gpu, rows_to_serve(operands, heads_per_kv));
  if (c.serves && result_rows(operands) > max_serving_rows) {
    refuse("attention: `q` has ", result_rows(operands), " rows of heads, but with a cache or `batch_invariant` a GPU ",
           "takes at most ", max_serving_rows, ". Split the batch.");
  }
  // Any of the packed sequences may have a single query.
  const std::int64_t queries = operands.cu_seqlens_q ? 1 : operands.q.shape[1];
  const u32 packed_heads = c.serves ? heads_to_pack(heads_per_kv, queries, c.tile_q()) : 1;
  // A GPU spreads CTAs over all of its SMs, so under a limit each has an SM to itself.
  const int sms = operands.sm_limit.value_or(gpu.sm_count);
  const auto resident = static_cast<u32>(sms < gpu.sm_count ? sms : gpu.sm_count * c.resident_ctas);
  const auto v_dim = static_cast<int>(operands.out.shape[3]);
  const bool uneven = operands.right < max_attention_tokens;
  const AttentionOrder order{
      .tile_q = c.tile_q(),
      .tile_keys = c.tile_keys,
      .tile_v = c.v_groups * c.tile_v,
      .v_tiles = static_cast<u32>(ceil_div(v_dim, c.v_groups * c.tile_v)),
      .kv_heads = kv_heads,
      .heads_per_kv = static_cast<u32>(heads_per_kv) / packed_heads,
      .left = operands.left,
      .right = operands.right,
      .top_left = operands.top_left,
      .tail_tiles = uneven ? 3 * resident : 1,
      .cached_keys = static_cast<u32>(gpu.l2_bytes * 2 / 3 / ((c.dim + v_dim) * size_bytes(c.cache))),
      .packed_heads = Divider(packed_heads)};
  const bool q_suits =
      operands.rotary || (suits_tma(operands.q) && (!c.serves || c.portable() || row_steps(operands.q, 1, 2)));
  const auto suits = [&](const TensorView& cache) {
    return suits_tma(cache) && (!c.gathers() || c.portable() || row_steps(cache, 0, 1));
  };
  const CutPlan cuts = plan_cuts(operands, order, c.serves, resident);
  return {.config = c,
          .order = order,
          .ctas = cuts.ctas,
          .repacks = {!q_suits, !suits(operands.k), !c.latent && !suits(operands.v)},
          .cuts = cuts,
          .appends = operands.appends() || operands.rotary.has_value()};
}

std::string AttentionPlan::describe() const {
  const AttentionConfig& c = config;
  const u32 heads = order.packed_heads.divisor();
  const char* const cut = cuts.kind == KeyCuts::fixed ? ", keys cut at fixed places" : ", keys cut by stream-K";
  return concat(attention_kernel_name(c), ' ', c.tile_q(), 'x', c.tile_keys, ", head ", c.dim, '/', order.tile_v,
                order.v_tiles > 1 ? concat(" in ", order.v_tiles, " passes") : "", ", stages ", c.q_stages, '/',
                c.k_stages, c.latent ? ", latent" : concat('/', c.v_stages),
                c.portable() ? concat(", ", c.groups, " warps, ", c.resident_ctas, " on an SM") : "",
                c.k_pieces > 1 ? concat(", K in ", c.k_pieces, " pieces") : "",
                c.has_codes() ? concat(", ", c.input, " by ", c.cache) : "", c.half_sums ? ", fp16 sums" : "",
                c.gathers()     ? ", paged"
                : c.has_pages() ? ", paged in boxes"
                                : "",
                heads > 1 ? concat(", ", heads, " heads packed") : "", cuts.part_rows > 0 ? cut : "",
                repacks != std::array<bool, 3>{} ? ", inputs repacked" : "");
}

std::vector<KernelSource> AttentionPlan::kernels() const {
  std::vector<KernelSource> sources;
  if (appends) sources.push_back(append_source());
  if (ctas == 0) return sources;
  if (repacks[0]) sources.push_back(repack_source({size_bytes(config.input)}));
  if (repacks[1] || repacks[2]) sources.push_back(repack_source({size_bytes(config.cache)}));
  sources.push_back(attention_source(config));
  if (cuts.part_rows > 0) sources.push_back(merge_parts_source(config.output));
  return sources;
}

}  // namespace tilery
