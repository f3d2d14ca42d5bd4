#include "catalogue/wide_cover.h"

#include <array>
#include <map>
#include <set>
#include <string>
#include <tuple>

#include "catalogue/combination_cover.h"
#include "core/known_gpus.h"
#include "plan/attention_kernels.h"
#include "plan/blackwell_catalogue.h"
#include "plan/gemm_kernels.h"
#include "plan/input_kinds.h"
#include "plan/portable_catalogue.h"
#include "plan/portable_kernels.h"

namespace tilery {
namespace {

/// Numbers the lists of values in the order in which it first sees them.
class Numbering {
 public:
  int operator()(auto... values) {
    return numbers_.try_emplace({static_cast<int>(values)...}, numbers_.size()).first->second;
  }

 private:
  std::map<std::vector<int>, int> numbers_;
};

class GemmTraits {
 public:
  enum Place { target, kind, tile, loader, groups, result, gating, ctas, types, weight, activation, count };

  static std::vector<Combination> combinations() {
    std::vector<Combination> all{{target, kind, ctas, loader, groups}, {target, types}, {weight}};
    for (int first = kind; first <= gating; ++first) {
      if (first != gating) all.push_back({first, activation});
      for (int second = kind; second < first; ++second) all.push_back({target, first, second});
    }
    return all;
  }

  std::array<int, count> operator()(const GemmConfig& c, int of_target) {
    const WeightForm& w = c.weight;
    const int of_types =
        of_[types](c.input, c.b_input, c.a_k_major, c.b_k_major, c.scales, c.promotes, c.precision,
                   c.promotion_interval, c.sparse, c.complex, c.blackwell.scale_block, c.blackwell.scale, w.element);
    return {of_target,
            kinds_.try_emplace(kind_of_inputs(c), kinds_.size()).first->second,
            of_[tile](c.consumers, c.tile_m, c.tile_n, c.blackwell.ctas),
            static_cast<int>(c.loader),
            of_[groups](c.group_form, c.gathers),
            of_[result](c.output, c.result_scale),
            of_[gating](is_gated(c.activation), gates_by_halves(c.activation), c.gates_rows),
            c.blackwell.ctas,
            of_types,
            of_[weight](w.element, w.scale, w.blocks, w.zeros, w.shared),
            static_cast<int>(c.activation)};
  }

 private:
  std::array<Numbering, count> of_;
  std::map<std::string, int> kinds_;
};

class AttentionTraits {
 public:
  enum Place { target, types, dim, tile_v, rules, serving, tile, count };

  static std::vector<Combination> combinations() {
    return {{target, tile}, {target, serving}, {types}, {dim}, {tile_v}, {rules}};
  }

  std::array<int, count> operator()(const AttentionConfig& c, int of_target) {
    const ScoreRules& r = c.rules;
    return {of_target,
            of_[types](c.input, c.cache, c.output, c.half_sums, c.whole_vectors),
            c.dim,
            c.tile_v,
            of_[rules](r.scales, r.caps, r.alibi, r.mask, r.dense_mask),
            of_[serving](c.serves, c.paging, c.latent, c.has_codes()),
            of_[tile](c.tile_q(), c.tile_keys, c.groups, c.k_pieces > 1)};
  }

 private:
  std::array<Numbering, count> of_;
};

/// Adds the cover of one family of kernels. What no combination asks of each target is dealt out among them.
template <class Traits>
void add_family(std::vector<TargetKernel>& kernels, const std::vector<std::string_view>& targets,
                const auto& configs_of, const auto& source_of) {
  Traits traits_of;
  decltype(configs_of(GpuDescription{})) configs;
  std::vector<std::array<int, Traits::count>> traits;
  for (int target = 0; target < std::ssize(targets); ++target) {
    for (const auto& config : configs_of(describe_target(targets[target]))) {
      configs.push_back(config);
      traits.push_back(traits_of(config, target));
    }
  }
  for (const std::size_t index : combination_cover(traits, Traits::combinations())) {
    const std::string_view target = targets[traits[index][Traits::target]];
    kernels.push_back({target, for_gpu(source_of(configs[index]), describe_target(target))});
  }
}

/// The planner's rules give them with TMA, and the catalogue says which also come without.
std::vector<GemmConfig> hoppers_configs(const GpuDescription& gpu) {
  std::vector<GemmConfig> configs;
  if (!gpu.is_hopper()) return configs;
  std::set<std::string> names;
  for (const KernelSource& source : catalogue(Coverage::whole)) names.insert(source.name);
  for (GemmConfig c : plannable_configs(gpu)) {
    if (c.portable) continue;
    configs.push_back(c);
    c.loader = Loader::cp_async;
    if (names.contains(gemm_source(c).name)) configs.push_back(c);
  }
  return configs;
}

}  // namespace

bool is_helper(const KernelSource& source) {
  return !source.name.starts_with("tilery_sm") && !source.name.starts_with("tilery_portable");
}

std::vector<TargetKernel> wide_cover(const std::vector<std::string_view>& targets) {
  std::vector<TargetKernel> kernels;
  for (const bool is_sm120 : {false, true}) {
    const auto own = [&](const GpuDescription& gpu) {
      return gpu.is_sm120() == is_sm120 ? blackwell_configs(Coverage::whole, gpu) : std::vector<GemmConfig>();
    };
    add_family<GemmTraits>(kernels, targets, own, gemm_source);
  }
  add_family<GemmTraits>(kernels, targets, hoppers_configs, gemm_source);

  // Apart from its own kernels, a Rubin runs the cubins of sm_100.
  std::vector<std::string_view> distinct = targets;
  if (std::ranges::count(targets, "sm_100a") > 0) std::erase(distinct, "sm_107a");
  add_family<GemmTraits>(
      kernels, distinct, [](const GpuDescription& gpu) { return portable_configs(Coverage::whole, gpu); }, gemm_source);
  for (const bool is_portable : {false, true}) {
    const auto attention = [&](const GpuDescription& gpu) {
      std::vector<AttentionConfig> configs = attention_configs(Coverage::whole, gpu);
      std::erase_if(configs, [&](const AttentionConfig& c) { return c.portable() != is_portable; });
      return configs;
    };
    add_family<AttentionTraits>(kernels, distinct, attention, attention_source);
  }

  std::set<std::tuple<std::string, std::string>> helpers;
  for (const std::string_view target : targets) {
    const GpuDescription gpu = describe_target(target);
    for (const KernelSource& given : catalogue(gpu.is_hopper() ? Coverage::whole : Coverage::pairwise, gpu)) {
      const KernelSource source = for_gpu(given, gpu);
      if (is_helper(source) && helpers.emplace(source.name, source.arch).second) kernels.push_back({target, source});
    }
  }
  return kernels;
}

}  // namespace tilery
