// The one rule that sizes attention's tiles. It looks at the head, the types and the GPU, and never at a length, so a
// sequence has the same bits in any batch.
#pragma once

#include <string>
#include <vector>

#include "attention/sm90_config.h"

namespace tilery {

struct TileCandidate {
  AttentionConfig config;
  int registers;        // That a multiplying thread needs.
  std::string refusal;  // Empty for the one that is taken.
};

/// `config` has all but its groups, keys, stages and pieces. The candidates come in order of preference, and end with
/// the first that fits.
std::vector<TileCandidate> attention_tiles(const AttentionConfig& config, int shared_bytes);

/// That last one.
AttentionConfig with_tile(const AttentionConfig& config, int shared_bytes);

}  // namespace tilery
