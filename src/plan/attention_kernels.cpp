#include "plan/attention_kernels.h"

#include <algorithm>
#include <array>
#include <iterator>

#include "attention/append_params.h"
#include "attention/merge_params.h"
#include "core/attention_operands.h"
#include "core/text.h"
#include "plan/attention_plan.h"
#include "plan/attention_tiles.h"
#include "plan/entry_point.h"
#include "plan/pairwise_cover.h"

namespace tilery {
namespace {

std::vector<ScoreRules> all_rules() {
  std::vector<ScoreRules> all;
  for (int mask = 0; mask <= static_cast<int>(MaskKind::fp32); ++mask) {
    for (int flags = 0; flags < (mask == 0 ? 8 : 16); ++flags) {
      const ScoreRules rules{.scales = (flags & 1) != 0,
                             .caps = (flags & 2) != 0,
                             .alibi = (flags & 4) != 0,
                             .mask = static_cast<MaskKind>(mask),
                             .dense_mask = (flags & 8) != 0};
      if (rules.scales || !rules.needs_scaled_scores()) all.push_back(rules);
    }
  }
  return all;
}

/// With no tile yet.
std::vector<AttentionConfig> all_types(int dim, int tile_v) {
  constexpr std::array types{bf16, fp16, DType::e4m3, DType::e5m2, DType::int8};
  std::vector<AttentionConfig> all;
  for (const DType input : types) {
    for (const DType cache : types) {
      const bool widened = size_bytes(input) > size_bytes(cache);
      if (cache != input && !widened && !(is_fp8(input) && is_fp8(cache))) continue;
      for (const DType output : types) {
        if (size_bytes(output) == 1 || size_bytes(input) == 1 || output == input)
          all.push_back({.input = input, .dim = dim, .tile_v = tile_v, .cache = cache, .output = output});
      }
    }
  }
  return all;
}

/// Those that have codes or serve.
void add_serving_forms(std::vector<AttentionConfig>& configs, const GpuDescription& gpu, int target) {
  const auto add = [&](const AttentionConfig& untiled, int rows) {
    const AttentionConfig c = with_tile(untiled, gpu, rows);
    if (c.paging == untiled.paging && configs.back() != c) configs.push_back(c);
  };
  for (const int dim : {int{max_qk_dim}, 256, 128, 64}) {
    for (AttentionConfig plain : all_types(dim, std::min(dim, AttentionConfig::most_tile_v))) {
      if (!can_attend(plain.input, target)) continue;
      plain.target = target;
      if (plain.has_codes() || size_bytes(plain.output) == 1) add(plain, 0);
      for (const Paging paging : {Paging::none, Paging::rows, Paging::boxes}) {
        if (paging == Paging::boxes && plain.portable()) continue;
        AttentionConfig c = plain;
        c.serves = true;
        c.paging = paging;
        c.latent = dim == max_qk_dim && size_bytes(c.input) > 1;
        c.v_groups = c.latent ? 2 : 1;
        for (int groups = 1; groups <= 3; ++groups) add(c, groups * AttentionConfig::warpgroup_rows);
      }
    }
  }
}

std::vector<AttentionConfig> configs_of_one_kernel(Coverage coverage, const GpuDescription& gpu, int target) {
  constexpr int step = AttentionConfig::mma_k;
  std::vector<AttentionConfig> configs;
  const auto add = [&](int dim, int tile_v, const ScoreRules& rules) {
    for (int form = can_attend(bf16, target) ? 0 : 2; form < (target >= least_fp16_sums_target ? 6 : 4); ++form) {
      configs.push_back(with_tile({.input = form < 2 ? bf16 : fp16,
                                   .dim = dim,
                                   .tile_v = tile_v,
                                   .half_sums = form >= 4,
                                   .whole_vectors = form % 2 == 0,
                                   .rules = rules,
                                   .target = target},
                                  gpu));
    }
  };
  for (int dim = max_qk_dim; dim > 0; dim -= step) {
    for (int tile_v = AttentionConfig::most_tile_v; tile_v > 0; tile_v -= step) add(dim, tile_v, {});
  }
  for (const int dim : {256, 128, 64}) {
    for (const ScoreRules& rules : all_rules()) {
      if (rules != ScoreRules{}) add(dim, dim, rules);
    }
  }
  add_serving_forms(configs, gpu, target);
  if (coverage == Coverage::whole) return configs;
  // The selftest runs the rules. What is left to go wrong is a tile's registers, and the largest heads come first.
  return pairwise_cover(configs, [](const AttentionConfig& c) {
    const int form = c.serves ? 2 + static_cast<int>(c.has_codes()) : static_cast<int>(c.has_codes());
    const int height = c.portable() ? c.strips() : c.groups;
    return std::array{height << 16 | c.tile_keys, form == 0 ? static_cast<int>(c.k_pieces > 1) : 1 + form};
  });
}

}  // namespace

std::string_view attention_kernel_name(const AttentionConfig& c) {
  return c.portable() ? "portable_attention" : "sm90_attention";
}

KernelSource attention_source(const AttentionConfig& c) {
  const ScoreRules& r = c.rules;
  const char* const mask = std::array{"", "_boolean", "_bf16", "_fp16", "_fp32"}[static_cast<int>(r.mask)];
  const std::string name = concat("tilery_", attention_kernel_name(c), '_', c.tile_q(), 'x', c.tile_keys, '_', c.input,
                                  '_', c.dim, '_', c.tile_v, "_stages_", c.q_stages, '_', c.k_stages, '_', c.v_stages,
                                  c.portable() ? concat("_warps_", c.groups, 'x', c.resident_ctas) : "",
                                  c.cache != c.input ? concat("_by_", c.cache) : "",
                                  c.output != c.input ? concat("_to_", c.output) : "", c.serves ? "_serving" : "",
                                  c.gathers()     ? "_page_rows"
                                  : c.has_pages() ? "_page_boxes"
                                                  : "",
                                  c.latent ? concat("_latent_", c.v_groups) : "", c.half_sums ? "_fp16_sums" : "",
                                  c.whole_vectors ? "" : "_unaligned", r.scales ? "_scaled" : "",
                                  r.caps ? "_capped" : "", r.alibi ? "_alibi" : "", mask,
                                  r.mask == MaskKind::none ? ""
                                  : r.dense_mask           ? "_mask"
                                                           : "_strided_mask");
  const std::string rules = concat(std::boolalpha, ".scales = ", r.scales, ", .caps = ", r.caps, ", .alibi = ", r.alibi,
                                   ", .mask = MaskKind{", static_cast<int>(r.mask), "}, .dense_mask = ", r.dense_mask);
  const std::string function =
      concat(std::boolalpha, attention_kernel_name(c), "<AttentionConfig{.input = DType::", c.input, ", .dim = ", c.dim,
             ", .tile_v = ", c.tile_v, ", .tile_keys = ", c.tile_keys, ", .groups = ", c.groups,
             ", .q_stages = ", c.q_stages, ", .k_stages = ", c.k_stages, ", .v_stages = ", c.v_stages,
             ", .k_pieces = ", c.k_pieces, ", .half_sums = ", c.half_sums, ", .whole_vectors = ", c.whole_vectors,
             ", .rules = {", rules, "}, .cache = DType::", c.cache, ", .output = DType::", c.output,
             ", .serves = ", c.serves, ", .paging = Paging{", static_cast<int>(c.paging), '}', ", .latent = ", c.latent,
             ", .v_groups = ", c.v_groups, ", .target = ptx::target, .group_rows = ", c.group_rows,
             ", .resident_ctas = ", c.resident_ctas, ", .holds_block = ", c.holds_block, "}>");
  KernelSource source = entry_point(name, c.portable() ? "attention/portable.cuh" : "attention/sm90.cuh",
                                    "AttentionParams", c.threads(), function, c.resident_ctas);
  if (c.portable()) make_portable(source);
  source.least_registers = c.moves_registers() ? c.registers() : 0;
  return source;
}

KernelSource merge_parts_source(DType output) {
  return entry_point(concat("tilery_merge_parts_", output), "attention/merge.cuh", "MergePartsParams",
                     MergedRows::threads, concat("merge_parts<DType::", output, '>'));
}

KernelSource merge_pair_source(DType output) {
  return entry_point(concat("tilery_merge_pair_", output), "attention/merge.cuh", "MergePairParams",
                     MergedRows::threads, concat("merge_pair<DType::", output, '>'));
}

KernelSource append_source() {
  return entry_point("tilery_append_tokens", "attention/append.cuh", "AppendParams", AppendParams::threads,
                     "append_tokens");
}

std::vector<AttentionConfig> attention_configs(Coverage coverage, const GpuDescription& gpu) {
  std::vector<AttentionConfig> configs = configs_of_one_kernel(coverage, gpu, gpu.target());
  if (gpu.is_hopper())
    std::ranges::copy(configs_of_one_kernel(coverage, gpu, newest_portable_target), std::back_inserter(configs));
  return configs;
}

std::vector<KernelSource> attention_sources(Coverage coverage, const GpuDescription& gpu) {
  std::vector<KernelSource> sources{append_source()};
  for (const DType type : {bf16, fp16, fp32}) sources.push_back(merge_pair_source(type));
  for (const DType type : {bf16, fp16, DType::e4m3, DType::e5m2, DType::int8})
    sources.push_back(merge_parts_source(type));
  for (const AttentionConfig& config : attention_configs(coverage, gpu)) sources.push_back(attention_source(config));
  return sources;
}

}  // namespace tilery
