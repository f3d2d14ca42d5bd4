// `with_tile` and `attention_tiles` for the portable kernel.
#pragma once

#include "plan/attention_tiles.h"

namespace tilery {

/// Only a latent cache may have none, as it needs two stages.
bool has_portable_tile(const AttentionConfig& config, int shared_bytes);
AttentionConfig with_portable_tile(const AttentionConfig& config, int shared_bytes, std::int64_t rows);
std::vector<TileCandidate> portable_attention_tiles(const AttentionConfig& taken, int shared_bytes);

}  // namespace tilery
