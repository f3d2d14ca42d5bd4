// The plan for an AttentionCase, and the work that it makes: what `tilery explain attention` shows.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "plan/attention_plan.h"
#include "plan/attention_tiles.h"
#include "trial/attention_trial.h"

namespace tilery {

struct AttentionExplanation {
  std::string kernel;
  AttentionPlan plan;
  std::vector<TileCandidate> candidates;  // Up to the one that is taken. None if the result is empty.
  std::vector<std::string> repacked;      // The names of those inputs.
  std::int64_t tiles = 0;
  std::int64_t computed_blocks = 0;  // Of keys, over all tiles. A tile that sees none computes one of zeros.
  std::int64_t skipped_blocks = 0;   // Causality or the window hides them from all of a tile.
};

/// Needs no GPU and no compiler. Throws as the call would, except for tensors that are too large for this GPU's memory.
/// The case's `cu_seqlens` are valid, and its tensors have no negative stride.
AttentionExplanation explain_attention(const AttentionCase& test, const GpuDescription& gpu);

}  // namespace tilery
