#include "trial/attention_explanation.h"

#include <algorithm>

#include "ops/attention.h"
#include "ops/renaming.h"
#include "trial/attention_tensors.h"

namespace tilery {
namespace {

/// All streams of a sequence have the same tiles, so only those of one are walked.
void count_work(const Sequence& sequence, std::int64_t count, AttentionExplanation& result) {
  const AttentionOrder& order = result.plan.order;
  const std::int64_t copies = count * order.streams();
  const u32 tiles = order.row_tiles(sequence.queries);
  const auto all_blocks = ceil_div<std::int64_t>(sequence.keys, order.tile_keys);
  for (u32 number = 0; number < tiles; ++number) {
    const AttentionTile tile = order.tile_of(sequence, 0, number);
    result.computed_blocks += copies * tile.blocks;
    result.skipped_blocks += copies * (all_blocks - (tile.key_end > 0 ? tile.blocks : 0));
  }
  result.tiles += copies * tiles;
}

Sequence sequence_of(const AttentionCase& test, std::size_t index) {
  const auto size = [&](const std::vector<std::int32_t>& bounds, std::int64_t otherwise) {
    return bounds.empty() ? otherwise : bounds[index + 1] - bounds[index];
  };
  const std::int64_t queries = size(test.cu_seqlens_q, test.seq_q);
  std::int64_t keys = size(test.cu_seqlens_k, test.capacity());
  if (const auto& cache = test.cache; cache && !cache->lengths.empty()) {
    const std::int64_t added =
        size(cache->cu_seqlens_new, test.is_packed() && cache->new_tokens > 0 ? queries : cache->new_tokens);
    keys = std::min(keys, cache->lengths[cache->has_one_length ? 0 : index] + added);
  }
  return {.queries = static_cast<int>(queries), .keys = static_cast<int>(keys)};
}

AttentionExplanation explain(const AttentionCase& test, const GpuDescription& gpu) {
  const AttentionOperands operands = AttentionTensors::made_up_operands(test, gpu);
  if (operands.out.empty() && !operands.appends()) return {.kernel = empty_attention_description};
  AttentionExplanation result{.plan = plan_attention(operands, gpu)};
  result.candidates = attention_tiles(result.plan.config, gpu);
  for (std::size_t i = 0; i < result.plan.repacks.size(); ++i) {
    if (result.plan.repacks[i]) result.repacked.emplace_back(1, "qkv"[i]);
  }
  result.kernel = result.plan.describe();

  if (!operands.cu_seqlens_q && !operands.cache_seqlens) {
    count_work(sequence_of(test, 0), test.batch, result);
  } else {
    for (std::int64_t index = 0; index < test.sequences(); ++index) count_work(sequence_of(test, index), 1, result);
  }
  return result;
}

}  // namespace

AttentionExplanation explain_attention(const AttentionCase& test, const GpuDescription& gpu) {
  return renamed({"attention"}, [&] { return explain(test, gpu); });
}

}  // namespace tilery
