// The form of the weights that bench/planner/fit.py writes.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <tuple>

#include "plan/gemm_correction.h"

namespace tilery::correction_weights {

inline constexpr std::size_t block_count = 3;
inline constexpr std::size_t block_units = 8;

using Units = std::array<float, block_units>;

struct Block {
  Units traits[std::tuple_size_v<PlanTraits>];  // Those that are left out have the weight 0.
  Units offsets;
  Units outputs;
};

struct Network {
  std::span<const Block, block_count> blocks;
  float base;
};

}  // namespace tilery::correction_weights
