#include "trial/attention_explanation.h"

#include "ops/attention.h"
#include "ops/renaming.h"
#include "trial/attention_tensors.h"

namespace tilery {
namespace {

/// All heads of a sequence have the same tiles, so only those of one are walked.
void count_work(const Sequence& sequence, std::int64_t heads, AttentionExplanation& result) {
  AttentionOrder order = result.plan.order;
  const std::int64_t copies = heads * order.v_tiles;
  order.kv_heads = order.heads_per_kv = order.v_tiles = 1;
  const u32 tiles = order.tiles_per_kv_head(sequence.queries);
  const auto all_blocks = ceil_div<std::int64_t>(sequence.keys, order.tile_keys);
  for (u32 number = 0; number < tiles; ++number) {
    const AttentionTile tile = order.tile(number, sequence, 1);
    result.computed_blocks += copies * tile.blocks;
    result.skipped_blocks += copies * (all_blocks - (tile.key_end > 0 ? tile.blocks : 0));
  }
  result.tiles += copies * tiles;
}

AttentionExplanation explain(const AttentionCase& test, const GpuDescription& gpu) {
  const AttentionOperands operands = AttentionTensors::made_up_operands(test, gpu);
  if (operands.out.empty()) return {.kernel = empty_attention_description};
  AttentionExplanation result{.plan = plan_attention(operands, gpu)};
  result.candidates = attention_tiles(result.plan.config, gpu.shared_bytes_per_cta);
  for (std::size_t i = 0; i < result.plan.repacks.size(); ++i) {
    if (result.plan.repacks[i]) result.repacked.emplace_back(1, "qkv"[i]);
  }
  result.kernel = result.plan.describe();

  if (test.cu_seqlens_q.empty()) {
    count_work({.queries = static_cast<int>(test.seq_q), .keys = static_cast<int>(test.seq_kv)},
               test.batch * test.heads, result);
  }
  for (std::size_t end = 1; end < test.cu_seqlens_q.size(); ++end) {
    count_work({.queries = test.cu_seqlens_q[end] - test.cu_seqlens_q[end - 1],
                .keys = test.cu_seqlens_k[end] - test.cu_seqlens_k[end - 1]},
               test.heads, result);
  }
  return result;
}

}  // namespace

AttentionExplanation explain_attention(const AttentionCase& test, const GpuDescription& gpu) {
  return renamed({"attention"}, [&] { return explain(test, gpu); });
}

}  // namespace tilery
