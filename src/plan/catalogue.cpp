#include "plan/catalogue.h"

#include "plan/sm90_kernels.h"

namespace tilery {
namespace {

std::vector<Sm90Config> sm90_configs(Coverage coverage) {
  constexpr std::array inputs{bf16, fp16};
  constexpr std::array outputs{bf16, fp16, fp32};
  constexpr std::size_t activations = 4;
  constexpr std::size_t flag_sets = 8;  // The input type and the two layouts.
  std::vector<Sm90Config> configs;
  for (std::size_t tile = 0; tile < sm90_tiles.size(); ++tile) {
    for (std::size_t activation = 0; activation < activations; ++activation) {
      // Sets of flags and their complements give each tile both values of every flag; the rotation mixes the rest.
      const std::size_t rotated = tile + activation / 2 * 3;
      const std::size_t covering =
          (tile + activation) % outputs.size() * flag_sets + (activation % 2 == 0 ? rotated : ~rotated) % flag_sets;
      for (std::size_t rest = 0; rest < outputs.size() * flag_sets; ++rest) {
        if (coverage == Coverage::pairwise && rest != covering) continue;
        configs.push_back({.consumers = sm90_tiles[tile].consumers,
                           .tile_m = sm90_tiles[tile].m,
                           .tile_n = sm90_tiles[tile].n,
                           .input = inputs[rest % flag_sets / 4],
                           .output = outputs[rest / flag_sets],
                           .a_k_major = (rest & 2) == 0,
                           .b_k_major = (rest & 1) == 0,
                           .activation = static_cast<Activation>(activation)});
      }
    }
  }
  return configs;
}

}  // namespace

std::vector<GemmVariant> gemm_variants(Coverage coverage) {
  std::vector<GemmVariant> variants;
  for (const Sm90Config& c : sm90_configs(coverage)) {
    variants.push_back({.kernel = std::string(kernel_name(c.consumers)),
                        .tile = {.m = c.tile_m, .n = c.tile_n, .k = Sm90Config::tile_k},
                        .input = c.input,
                        .output = c.output,
                        .a_k_major = c.a_k_major,
                        .b_k_major = c.b_k_major,
                        .activation = c.activation});
  }
  return variants;
}

std::vector<KernelSource> catalogue(Coverage coverage) {
  std::vector<KernelSource> sources{repack_source()};
  for (const Sm90Config& config : sm90_configs(coverage)) sources.push_back(sm90_gemm_source(config));
  return sources;
}

}  // namespace tilery
