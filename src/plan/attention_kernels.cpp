#include "plan/attention_kernels.h"

#include <array>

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

}  // namespace

KernelSource attention_source(const AttentionConfig& c) {
  const ScoreRules& r = c.rules;
  const char* const mask = std::array{"", "_boolean", "_bf16", "_fp16", "_fp32"}[static_cast<int>(r.mask)];
  const std::string name = concat("tilery_sm90_attention_", c.tile_q(), 'x', c.tile_keys, '_', c.input, '_', c.dim, '_',
                                  c.tile_v, "_stages_", c.q_stages, '_', c.k_stages, '_', c.v_stages,
                                  c.half_sums ? "_fp16_sums" : "", c.whole_vectors ? "" : "_unaligned",
                                  r.scales ? "_scaled" : "", r.caps ? "_capped" : "", r.alibi ? "_alibi" : "", mask,
                                  r.mask == MaskKind::none ? ""
                                  : r.dense_mask           ? "_mask"
                                                           : "_strided_mask");
  const std::string rules = concat(std::boolalpha, ".scales = ", r.scales, ", .caps = ", r.caps, ", .alibi = ", r.alibi,
                                   ", .mask = MaskKind{", static_cast<int>(r.mask), "}, .dense_mask = ", r.dense_mask);
  const std::string function = concat(
      std::boolalpha, "sm90_attention<AttentionConfig{.input = DType::", c.input, ", .dim = ", c.dim,
      ", .tile_v = ", c.tile_v, ", .tile_keys = ", c.tile_keys, ", .groups = ", c.groups, ", .q_stages = ", c.q_stages,
      ", .k_stages = ", c.k_stages, ", .v_stages = ", c.v_stages, ", .k_pieces = ", c.k_pieces,
      ", .half_sums = ", c.half_sums, ", .whole_vectors = ", c.whole_vectors, ", .rules = {", rules, "}}>");
  KernelSource source = entry_point(name, "attention/sm90.cuh", "AttentionParams", c.threads(), function);
  source.least_registers = c.registers();
  return source;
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
  if (coverage == Coverage::whole) return configs;
  // The selftest runs the rules. What is left to go wrong is a tile's registers, and the largest heads come first.
  return pairwise_cover(configs, [](const AttentionConfig& c) {
    return std::array{c.groups << 16 | c.tile_keys, static_cast<int>(c.k_pieces > 1)};
  });
}

}  // namespace tilery
