// The rule that sizes attention's tiles. A block's keys depend on the head, the types and the GPU, and never on a
// length, so a sequence whose keys are not cut has the same bits in any batch.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "attention/config.h"
#include "core/gpu.h"

namespace tilery {

/// In keys, unless the cache is latent.
constexpr int narrowest_block(int target) { return target == 90 ? 32 : 16; }

inline constexpr int least_fp16_sums_target = 75;

struct TileCandidate {
  AttentionConfig config;
  int registers;        // That a multiplying thread needs.
  std::string refusal;  // Empty for the one that is taken.
};

/// `config` has all but its groups, keys, stages and pieces. If it serves, its tiles are no taller than those must be
/// that share so many `rows`. Its boxes of pages become rows if their margins do not fit.
AttentionConfig with_tile(const AttentionConfig& config, const GpuDescription& gpu, std::int64_t rows = 1 << 30);

/// Those that would have been preferred to the one that is `taken`, in order, and then that one.
std::vector<TileCandidate> attention_tiles(const AttentionConfig& taken, const GpuDescription& gpu);

}  // namespace tilery
