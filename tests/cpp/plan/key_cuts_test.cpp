#include "schedule/key_cuts.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <map>
#include <memory>
#include <random>
#include <set>
#include <tuple>
#include <vector>

#include "ops/gpu_attention.h"
#include "plan/attention_plan.h"
#include "recording_driver.h"

namespace tilery {
namespace {

using testing::HasSubstr;
using testing::Not;

/// What each CTA gets, as a kernel works it out.
std::vector<std::vector<AttentionTile>> shares_of(const AttentionOrder& order, const std::vector<Sequence>& sequences,
                                                  u32 ctas) {
  std::vector<std::pair<Sequence, u32>> places;  // Of each unit of a stream.
  for (const Sequence& sequence : sequences) {
    for (u32 offset = 0; offset < KeyShares::units(order, sequence); ++offset) places.emplace_back(sequence, offset);
  }
  const auto each = static_cast<u32>(places.size());
  const KeyShares shares(each * order.streams(), ctas);
  std::vector<std::vector<AttentionTile>> tiles(ctas);
  for (u32 cta = 0; cta < ctas; ++cta) {
    for (u32 unit = shares.first_unit(cta); unit < shares.first_unit(cta + 1);) {
      const auto& [sequence, offset] = places[unit % each];
      tiles[cta].push_back(shares.take(order, sequence, unit / each, offset, unit, cta, order.tile_q));
    }
  }
  return tiles;
}

TEST(KeyShares, GiveEachRowEachOfItsKeysOnceAndEachPartRowsOfItsOwn) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto up_to = [&](int most) { return std::uniform_int_distribution(0, most)(random); };
    const auto side = [&] { return up_to(1) == 0 ? int{max_attention_tokens} : up_to(1) * up_to(30); };
    const int heads = 1 + up_to(2);
    const AttentionOrder order{.tile_q = 2 + up_to(6),
                               .tile_keys = 1 + up_to(3),
                               .kv_heads = 1U + up_to(2),
                               .left = side(),
                               .right = side(),
                               .top_left = up_to(3) == 0,
                               .packed_heads = Divider(heads)};
    std::vector<Sequence> sequences{{.queries = 1, .keys = up_to(90)}};
    for (int index = 1; index < 4; ++index) sequences.push_back({index, up_to(9), up_to(90)});
    const u32 ctas = 1 + up_to(40);

    std::map<std::tuple<int, int, int>, std::vector<AttentionTile>> by_row;
    std::set<int> rows_taken;
    for (const auto& tiles : shares_of(order, sequences, ctas)) {
      for (const AttentionTile& tile : tiles) {
        for (int row = std::max(tile.row, 0); row < tile.row + order.tile_q; ++row) {
          by_row[{tile.sequence, tile.head, row}].push_back(tile);
          if (tile.cut.parts == 1) continue;
          const int place = tile.cut.of_part(tile.part) + row;
          ASSERT_TRUE(place >= 0 && place < static_cast<int>(KeyShares::slots(ctas)) * order.tile_q);
          ASSERT_TRUE(rows_taken.insert(place).second);
        }
      }
    }
    std::size_t rows = 0;
    for (const Sequence& sequence : sequences) rows += std::size_t{order.kv_heads} * order.rows(sequence.queries);
    ASSERT_EQ(by_row.size(), rows);
    for (const auto& [place, parts] : by_row) {
      const Sequence& sequence = sequences[std::get<0>(place)];
      const int position = std::get<2>(place) / heads + (order.top_left ? 0 : sequence.keys - sequence.queries);
      for (int part = 0; part < std::ssize(parts); ++part) {
        ASSERT_EQ(std::pair(parts[part].part, parts[part].cut.parts), std::pair(part, static_cast<int>(parts.size())));
        ASSERT_EQ(parts[part].cut.of_part(part), parts[0].cut.of_part(part));
        ASSERT_LE(parts[part].key_end, sequence.keys);
      }
      for (int key = std::max(position - order.left, 0); key < std::min(position + order.right + 1, sequence.keys);
           ++key) {
        const auto holds = [&](const AttentionTile& tile) {
          return key < tile.key_end && key >= tile.key_end - tile.blocks * order.tile_keys;
        };
        ASSERT_EQ(std::ranges::count_if(parts, holds), 1);
      }
    }
  }
}

TEST(KeyShares, BalanceRequestsOfVeryDifferentLengths) {
  const AttentionOrder order{.tile_q = 64, .tile_keys = 64, .kv_heads = 8, .left = max_attention_tokens};
  const std::vector<Sequence> sequences{{0, 1, 100}, {1, 1, 320000}, {2, 1, 7}, {3, 1, 4000}, {4, 1, 900}};
  std::vector<int> blocks;
  for (const auto& tiles : shares_of(order, sequences, 132)) {
    blocks.push_back(0);
    for (const AttentionTile& tile : tiles) blocks.back() += tile.blocks;
  }
  EXPECT_GT(std::ranges::min(blocks), 0.95 * std::ranges::max(blocks));
}

TEST(FixedCuts, AreLongAndFewAndOnlyForFewQueries) {
  const AttentionOrder order{.tile_q = 64, .tile_keys = 64, .left = max_attention_tokens};
  const std::tuple<int, int, int> cases[] = {{1, 0, 1},     {1, 1024, 1},   {1, 1025, 2},  {1, 1 << 20, 32},
                                             {8, 32768, 4}, {16, 32768, 2}, {17, 32768, 1}};
  for (const auto& [queries, keys, parts] : cases)
    EXPECT_EQ(FixedCuts(order, {.queries = queries, .keys = keys}).parts(), parts) << queries << " and " << keys;
}

AttentionOperands decoding(std::int64_t batch, std::int64_t queries, std::int64_t keys) {
  const TensorView q(nullptr, bf16, {batch, queries, 32, 128});
  const auto cache = [&](std::uintptr_t address) {
    return TensorView(reinterpret_cast<void*>(address), bf16, {batch, keys, 8, 128});
  };
  return {.q = q, .k = cache(1 << 10), .v = cache(2 << 10), .out = q};
}

AttentionOperands with_cache(AttentionOperands operands) {
  operands.cached = operands.k.shape[1];
  return operands;
}

AttentionOperands packed(std::int64_t sequences, std::int64_t queries, std::int64_t keys) {
  AttentionOperands operands = decoding(1, queries, keys);
  operands.cu_seqlens_q = TensorView(operands.k.data, DType::int32, {sequences + 1});
  operands.cu_seqlens_k = TensorView(operands.v.data, DType::int32, {sequences + 1});
  return operands;
}

std::string text(const AttentionOperands& operands) { return plan_attention(operands, h100()).describe(); }

TEST(CutPlan, MergesOnlyIfATileMayBeCut) {
  EXPECT_THAT(text(with_cache(decoding(1, 1, 32768))), HasSubstr("4 heads packed, keys cut by stream-K"));
  AttentionOperands even = with_cache(decoding(32, 1, 8192));
  EXPECT_EQ(plan_attention(even, h100()).ctas, 128);
  EXPECT_THAT(text(even), Not(HasSubstr("cut")));
  even.cache_seqlens = TensorView(nullptr, DType::int32, {32});
  EXPECT_THAT(text(even), HasSubstr("stream-K"));
  even.batch_invariant = true;
  EXPECT_THAT(text(even), HasSubstr("fixed places"));
}

TEST(CutPlan, WithoutACacheCutsOnlyAtFixedPlaces) {
  EXPECT_THAT(text(decoding(1, 16, 32768)), HasSubstr("fixed places"));
  EXPECT_THAT(text(decoding(1, 17, 32768)), Not(HasSubstr("cut")));
  EXPECT_THAT(text(decoding(1, 1, 1024)), Not(HasSubstr("cut")));
  EXPECT_THAT(text(packed(2, 8192, 32768)), HasSubstr("fixed places"));
}

TEST(CutPlan, ShortPackedSequencesTakeLittleWorkspaceOrNone) {
  constexpr std::int64_t tokens = 1 << 17;
  AttentionOperands operands = packed(4096, tokens, tokens);
  EXPECT_EQ(plan_attention(operands, h100()).cuts.part_rows, tokens / 1024 * FixedCuts::most_results * 32);
  operands.cu_seqlens_k = operands.cu_seqlens_q;
  EXPECT_FALSE(plan_attention(operands, h100()).config.serves);
}

TEST(CutPlan, TheMergeKeepsToTheLimitOfSms) {
  const auto driver = std::make_shared<RecordingDriver>();
  AttentionOperands operands = with_cache(decoding(7, 1, 32768));
  operands.sm_limit = 5;
  attention_job(driver, operands).run(operands.k.data, nullptr);
  ASSERT_EQ(driver->launches.size(), 2);
  for (const auto& launch : driver->launches) EXPECT_LE(launch.shape.ctas, 5) << launch.kernel;
}

TEST(AttentionPlan, GivesAPromptAmongDecodesTwoWarpgroups) {
  EXPECT_EQ(plan_attention(with_cache(packed(256, 256, 1 << 20)), h100()).config.groups, 1);
  EXPECT_EQ(plan_attention(with_cache(packed(256, 255 + 2048, 1 << 20)), h100()).config.groups, 2);
}

TEST(AttentionPlan, TakesBoxesOfPagesWhereItCan) {
  const auto paging = [](std::int64_t page_size, int left) {
    AttentionOperands operands = decoding(4, 1, page_size);
    operands.page_table = TensorView(nullptr, DType::int32, {4, 100});
    operands.left = left;
    return plan_attention(operands, h100()).config.paging;
  };
  EXPECT_EQ(paging(48, max_attention_tokens), Paging::boxes);
  EXPECT_EQ(paging(8, max_attention_tokens), Paging::rows);
  EXPECT_EQ(paging(48, 100), Paging::rows);
}

TEST(RowSteps, CountInTheLargestUnitAndFitThirtyTwoBits) {
  TensorView cache(nullptr, bf16, {1 << 22, 16, 8, 128});
  EXPECT_THAT(row_steps(cache, 0, 1), testing::Optional(testing::FieldsAre(2048, 16, 1)));
  cache.strides[0] += 8;
  EXPECT_FALSE(row_steps(cache, 0, 1));
}

}  // namespace
}  // namespace tilery
