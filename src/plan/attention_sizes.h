#pragma once

#include <cstdint>
#include <vector>

namespace tilery {

struct AttentionSizes {
  std::int64_t batch;
  std::int64_t queries;
  std::int64_t keys;  // No fewer than the queries.
};

/// Calls that differ only in these sizes launch, between them, all that the same call launches with any batch of at
/// most `max_tokens` queries and any number of keys.
std::vector<AttentionSizes> telling_attention_sizes(std::int64_t max_tokens);

}  // namespace tilery
