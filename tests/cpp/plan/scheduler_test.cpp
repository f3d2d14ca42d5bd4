#include "schedule/scheduler.h"

#include <gmock/gmock.h>

#include <map>
#include <random>
#include <tuple>
#include <vector>

#include "schedule/batch.h"

namespace tilery {
namespace {

using testing::ElementsAre;
using testing::Pair;

TEST(Divider, AgreesWithDivision) {
  constexpr u32 largest = (1U << 31) - 1;
  std::mt19937 random(1);
  std::vector<u32> divisors{largest};
  for (u32 small = 1; small < 600; ++small) divisors.push_back(small);
  for (int bit = 10; bit < 31; ++bit) {
    for (const u32 near : {(1U << bit) - 1, 1U << bit, (1U << bit) + 1, static_cast<u32>(random()) >> (32 - bit) | 1})
      divisors.push_back(near);
  }
  for (const u32 divisor : divisors) {
    const u32 last_multiple = largest / divisor * divisor;
    for (const u32 dividend :
         {0U, divisor - 1, divisor, last_multiple - 1, last_multiple, largest, static_cast<u32>(random()) / 2}) {
      const auto [quotient, remainder] = Divider(divisor).divide(dividend);
      ASSERT_EQ(quotient, dividend / divisor) << dividend << " / " << divisor;
      ASSERT_EQ(remainder, dividend % divisor) << dividend << " % " << divisor;
    }
  }
}

TEST(BatchShape, CountsTheInnermostAxisFastest) {
  const BatchShape shape{.axes = 3, .sizes = {Divider(2), Divider(3), Divider(4)}};
  const i64 strides[max_batch_axes] = {-1, 0, i64{1} << 40};
  EXPECT_EQ(shape.offset(1, strides), -1);
  EXPECT_EQ(shape.offset(4, strides), 0);
  EXPECT_EQ(shape.offset(23, strides), 3 * (i64{1} << 40) - 1);
}

std::vector<std::pair<int, int>> order(u32 m, u32 n, Raster raster, u32 swizzle) {
  const Schedule schedule({.batch = 1, .m = m, .n = n, .k_steps = 1}, {}, raster, swizzle);
  std::vector<std::pair<int, int>> tiles;
  for (const Work work : Scheduler(schedule, 0, 1, 0)) tiles.emplace_back(work.tile_m, work.tile_n);
  return tiles;
}

TEST(Schedule, BandsRunToAndFroInTheRasterDirection) {
  EXPECT_THAT(order(2, 2, Raster::along_m, 1), ElementsAre(Pair(0, 0), Pair(1, 0), Pair(1, 1), Pair(0, 1)));
  EXPECT_THAT(order(2, 2, Raster::along_n, 1), ElementsAre(Pair(0, 0), Pair(0, 1), Pair(1, 1), Pair(1, 0)));
  EXPECT_THAT(order(3, 2, Raster::along_n, 2),
              ElementsAre(Pair(0, 0), Pair(1, 0), Pair(0, 1), Pair(1, 1), Pair(2, 1), Pair(2, 0)));
}

TEST(Schedule, EveryTileIsTakenOnceAndClustersStayInStep) {
  std::mt19937 random(2);
  const auto below = [&](u32 limit) { return static_cast<u32>(random() % limit); };
  for (int trial = 0; trial < 400; ++trial) {
    const TileCounts tiles{
        .batch = 1 + below(3), .m = 1 + below(25), .n = 1 + below(25), .k_steps = 1 + static_cast<int>(below(9))};
    const u32 log2_m = below(4);
    const ClusterLayout cluster{.log2_m = log2_m, .log2_n = below(4 - log2_m)};
    const Schedule schedule(tiles, cluster, static_cast<Raster>(below(2)), 1U << below(4));
    const u32 clusters = 1 + below(20);
    const u32 ranks = cluster.size_m() * cluster.size_n();
    SCOPED_TRACE(trial);

    std::map<std::tuple<u32, int, int>, int> visits;
    for (u32 index = 0; index < clusters; ++index) {
      std::vector<std::vector<Work>> work(ranks);
      for (u32 rank = 0; rank < ranks; ++rank) {
        for (const Work item : Scheduler(schedule, index, clusters, rank)) work[rank].push_back(item);
      }
      for (u32 rank = 0; rank < ranks; ++rank) {
        ASSERT_EQ(work[rank].size(), work[0].size());
        for (std::size_t i = 0; i < work[rank].size(); ++i) {
          const Work& mine = work[rank][i];
          ASSERT_LT(mine.batch, tiles.batch);
          ASSERT_EQ(mine.k_end - mine.k_begin, tiles.k_steps);
          if (mine.tile_m < static_cast<int>(tiles.m) && mine.tile_n < static_cast<int>(tiles.n))
            ++visits[{mine.batch, mine.tile_m, mine.tile_n}];
          for (u32 other = 0; other < ranks; ++other) {
            ASSERT_EQ((cluster.ranks_sharing_a(rank) >> other & 1) != 0, work[other][i].tile_m == mine.tile_m);
            ASSERT_EQ((cluster.ranks_sharing_b(rank) >> other & 1) != 0, work[other][i].tile_n == mine.tile_n);
          }
        }
      }
    }
    ASSERT_EQ(visits.size(), tiles.batch * tiles.m * tiles.n);
    ASSERT_THAT(visits, testing::Each(Pair(testing::_, 1)));
  }
}

}  // namespace
}  // namespace tilery
