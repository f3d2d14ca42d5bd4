#include "plan/attention_plan.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <map>
#include <random>
#include <tuple>
#include <vector>

#include "plan/attention_kernels.h"
#include "plan/attention_tiles.h"
#include "recording_driver.h"

namespace tilery {
namespace {

AttentionOperands operands_of(std::int64_t batch, std::int64_t tokens, std::int64_t dim, std::int64_t v_dim) {
  const auto view = [&](std::int64_t columns) { return TensorView(nullptr, bf16, {batch, tokens, 4, columns}); };
  return {.q = view(dim), .k = view(dim), .v = view(v_dim), .out = view(v_dim)};
}

TEST(AttentionOrder, GivesEachQueryOneTileThatHasItsKeysAndNoHiddenBlock) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto up_to = [&](int most) { return std::uniform_int_distribution(0, most)(random); };
    const auto side = [&] { return up_to(2) == 0 ? int{max_attention_tokens} : up_to(1) * up_to(20); };
    const AttentionOrder order{.tile_q = 1 + up_to(7),
                               .tile_keys = 1 + up_to(7),
                               .tile_v = 16,
                               .v_tiles = 1U + up_to(1),
                               .kv_heads = 1U + up_to(2),
                               .heads_per_kv = 1U + up_to(2),
                               .left = side(),
                               .right = side(),
                               .top_left = up_to(1) == 0,
                               .tail_tiles = 1U + up_to(100),
                               .cached_keys = 1U + up_to(200)};
    const Sequence first{.queries = 1 + up_to(30), .keys = up_to(30)};
    const u32 count = 1 + up_to(2);
    std::map<std::tuple<int, int, int, int>, int> visits;
    for (u32 number = 0; number < count * order.kv_heads * order.tiles_per_kv_head(first.queries); ++number) {
      const AttentionTile tile = order.tile(number, first, count);
      ASSERT_LT(tile.sequence, count);
      ASSERT_LT(tile.kv_head, order.kv_heads);
      ASSERT_EQ(tile.kv_head, tile.head / order.heads_per_kv);
      ASSERT_LE(tile.row + order.tile_q, first.queries);
      ASSERT_LE(tile.key_end, first.keys);
      std::vector<int> seen_in_block(tile.blocks);
      for (int row = std::max(tile.row, 0); row < tile.row + order.tile_q; ++row) {
        ++visits[{tile.sequence, tile.head, tile.column, row}];
        const int position = order.top_left ? row : row + first.keys - first.queries;
        for (int key = 0; key < first.keys; ++key) {
          if (position - key > order.left || key - position > order.right) continue;
          ASSERT_LT(key, tile.key_end);
          ++seen_in_block.at((tile.key_end - 1 - key) / order.tile_keys);
        }
      }
      EXPECT_EQ(std::ranges::count(seen_in_block, 0), tile.key_end == 0 ? 1 : 0);
    }
    EXPECT_EQ(visits.size(), count * order.kv_heads * order.heads_per_kv * order.v_tiles * first.queries);
    EXPECT_THAT(visits, testing::Each(testing::Pair(testing::_, 1)));
  }
}

TEST(AttentionOrder, RunsOneHeadAtATimeAndEndsWithTheShortestTiles) {
  AttentionOrder order{.tile_q = 2, .tile_keys = 2, .kv_heads = 3, .left = 100, .tail_tiles = 6, .cached_keys = 12};
  const auto heads_and_blocks = [&] {
    std::vector<int> all(9);
    for (u32 number = 0; number < all.size(); ++number) {
      const AttentionTile tile = order.tile(number, {.queries = 6, .keys = 6}, 1);
      all[number] = 10 * tile.head + tile.blocks;
    }
    return all;
  };
  EXPECT_THAT(heads_and_blocks(), testing::ElementsAre(3, 2, 1, 13, 23, 12, 22, 11, 21));
  order.cached_keys = 11;
  EXPECT_THAT(heads_and_blocks(), testing::ElementsAre(3, 2, 1, 13, 12, 11, 23, 22, 21));
}

TEST(AttentionPlan, TakesItsTileFromTheHeadAlone) {
  const std::tuple<int, int, const char*> cases[] = {{1, 1, "256x64, head 16/16"},
                                                     {64, 64, "256x64, head 64/64"},
                                                     {72, 72, "192x112, head 80/80"},
                                                     {128, 128, "192x64, head 128/128"},
                                                     {192, 128, "192x64, head 192/128"},
                                                     {256, 256, "128x64, head 256/256"},
                                                     {512, 512, "128x64, head 512/256 in 2 passes"},
                                                     {576, 512, "128x48, head 576/256 in 2 passes"}};
  for (const auto& [dim, v_dim, text] : cases) {
    const AttentionPlan plan = plan_attention(operands_of(1, 1, dim, v_dim), h100());
    EXPECT_THAT(plan.describe(), testing::HasSubstr(text));
    EXPECT_TRUE(plan.config == plan_attention(operands_of(64, 8192, dim, v_dim), h100()).config);
  }
}

TEST(AttentionPlan, HasNoMoreCtasThanTilesOrThanAllowed) {
  EXPECT_EQ(plan_attention(operands_of(2, 100, 64, 64), h100()).ctas, 8);
  AttentionOperands large = operands_of(64, 8192, 64, 64);
  EXPECT_EQ(plan_attention(large, h100()).ctas, h100().sm_count);
  large.sm_limit = 7;
  EXPECT_EQ(plan_attention(large, h100()).ctas, 7);
}

TEST(AttentionTiles, ExistForEveryHeadUnderTheCostliestRules) {
  for (AttentionConfig c : attention_configs(Coverage::whole, h100())) {
    c.rules = {.scales = true, .caps = true, .alibi = true, .mask = MaskKind::fp32};
    ASSERT_NO_THROW(with_tile(c, h100())) << c.dim << " and " << c.tile_v;
  }
}

}  // namespace
}  // namespace tilery
