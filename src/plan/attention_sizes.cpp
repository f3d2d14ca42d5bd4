#include "plan/attention_sizes.h"

#include <algorithm>

#include "attention/config.h"
#include "core/attention_operands.h"
#include "schedule/key_cuts.h"

namespace tilery {

std::vector<AttentionSizes> telling_attention_sizes(std::int64_t max_tokens) {
  // A tile is only as tall as it must be, so every count matters up to the tallest. Beyond that, the one thing that
  // changes is that a packed batch may hold a prompt.
  constexpr std::int64_t tallest_tile = 3 * std::int64_t{AttentionConfig::warpgroup_rows};
  constexpr std::int64_t long_prompt = 1024;
  constexpr std::int64_t widest_block = 128;
  // So many are cut in every way, and rule out fp16 sums.
  constexpr auto many_keys = 2 * std::max<std::int64_t>(FixedCuts::least_blocks * widest_block, max_fp16_sum_keys);

  std::vector<AttentionSizes> all;
  for (const std::int64_t batch : {1, 2}) {  // An axis of size 1 hides a stride that needs a copy.
    const auto add = [&](std::int64_t queries) {
      // An odd count may leave the rows of a mask unaligned.
      for (const std::int64_t keys : {queries, queries + 1, many_keys}) all.push_back({batch, queries, keys});
    };
    const std::int64_t most = max_tokens / batch;
    for (std::int64_t queries = 1; queries <= std::min(most, tallest_tile); ++queries) add(queries);
    if (most > tallest_tile) add(std::min(most, long_prompt));
  }
  return all;
}

}  // namespace tilery
