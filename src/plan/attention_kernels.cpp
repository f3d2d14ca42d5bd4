#include "plan/attention_kernels.h"

#include <algorithm>
#include <array>

#include "attention/append_params.h"
#include "attention/merge_params.h"
#include "core/attention_operands.h"
#include "core/text.h"
#include "plan/attention_tiles.h"
#include "plan/entry_point.h"
#include "plan/pairwise_cover.h"
#include "plan/targets.h"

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
void add_serving_forms(std::vector<AttentionConfig>& configs, int shared_bytes) {
  const auto add = [&](const AttentionConfig& untiled, int rows) {
    const AttentionConfig c = with_tile(untiled, shared_bytes, rows);
    if (c.paging == untiled.paging && configs.back() != c) configs.push_back(c);
  };
  for (const int dim : {int{max_qk_dim}, 256, 128, 64}) {
    for (const AttentionConfig& plain : all_types(dim, std::min(dim, AttentionConfig::most_tile_v))) {
      if (plain.has_codes() || size_bytes(plain.output) == 1) add(plain, 0);
      for (const Paging paging : {Paging::none, Paging::rows, Paging::boxes}) {
        AttentionConfig c = plain;
        c.serves = true;
        c.paging = paging;
        c.latent = dim == max_qk_dim && size_bytes(c.input) > 1;
        c.v_groups = c.latent ? 2 : 1;
        for (int groups = 1; groups <= 3; ++groups) add(c, groups * AttentionConfig::group_rows);
      }
    }
  }
}

}  // namespace

KernelSource attention_source(const AttentionConfig& c) {
  const ScoreRules& r = c.rules;
  const char* const mask = std::array{"", "_boolean", "_bf16", "_fp16", "_fp32"}[static_cast<int>(r.mask)];
  const std::string name = concat("tilery_sm90_attention_", c.tile_q(), 'x', c.tile_keys, '_', c.input, '_', c.dim, '_',
                                  c.tile_v, "_stages_", c.q_stages, '_', c.k_stages, '_', c.v_stages,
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
  const std::string function = concat(
      std::boolalpha, "sm90_attention<AttentionConfig{.input = DType::", c.input, ", .dim = ", c.dim,
      ", .tile_v = ", c.tile_v, ", .tile_keys = ", c.tile_keys, ", .groups = ", c.groups, ", .q_stages = ", c.q_stages,
      ", .k_stages = ", c.k_stages, ", .v_stages = ", c.v_stages, ", .k_pieces = ", c.k_pieces,
      ", .half_sums = ", c.half_sums, ", .whole_vectors = ", c.whole_vectors, ", .rules = {", rules,
      "}, .cache = DType::", c.cache, ", .output = DType::", c.output, ", .serves = ", c.serves, ", .paging = Paging{",
      static_cast<int>(c.paging), '}', ", .latent = ", c.latent, ", .v_groups = ", c.v_groups, "}>");
  KernelSource source = entry_point(name, "attention/sm90.cuh", "AttentionParams", c.threads(), function);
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

std::vector<AttentionConfig> attention_configs(Coverage coverage) {
  constexpr int step = AttentionConfig::mma_k;
  const int shared_bytes = describe_target("sm_90a").shared_bytes_per_cta;
  std::vector<AttentionConfig> configs;
  const auto add = [&](int dim, int tile_v, const ScoreRules& rules) {
    for (int form = 0; form < 6; ++form) {
      configs.push_back(with_tile({.input = form < 2 ? bf16 : fp16,
                                   .dim = dim,
                                   .tile_v = tile_v,
                                   .half_sums = form >= 4,
                                   .whole_vectors = form % 2 == 0,
                                   .rules = rules},
                                  shared_bytes));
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
  add_serving_forms(configs, shared_bytes);
  if (coverage == Coverage::whole) return configs;
  // The selftest runs the rules. What is left to go wrong is a tile's registers, and the largest heads come first.
  return pairwise_cover(configs, [](const AttentionConfig& c) {
    const int form = c.serves ? 2 + static_cast<int>(c.has_codes()) : static_cast<int>(c.has_codes());
    return std::array{c.groups << 16 | c.tile_keys, form == 0 ? static_cast<int>(c.k_pieces > 1) : 1 + form};
  });
}

std::vector<KernelSource> attention_sources(Coverage coverage) {
  std::vector<KernelSource> sources{append_source()};
  for (const DType type : {bf16, fp16, fp32}) sources.push_back(merge_pair_source(type));
  for (const DType type : {bf16, fp16, DType::e4m3, DType::e5m2, DType::int8})
    sources.push_back(merge_parts_source(type));
  for (const AttentionConfig& config : attention_configs(coverage)) sources.push_back(attention_source(config));
  return sources;
}

}  // namespace tilery
