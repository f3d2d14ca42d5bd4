#include "tilery/scheduler.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <functional>
#include <map>
#include <random>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "schedule/batch.h"

namespace tilery {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::Pair;

constexpr u32 largest = (1U << 31) - 1;

TEST(Divider, AgreesWithDivision) {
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

std::vector<std::pair<int, int>> visits(u32 m, u32 n, Raster raster, u32 swizzle) {
  const TileOrder order({.batch = 1, .m = m, .n = n}, {}, raster, swizzle);
  std::vector<std::pair<int, int>> tiles(order.blocks());
  for (u32 block = 0; block < order.blocks(); ++block) tiles[block] = {order.tile(block, 0).m, order.tile(block, 0).n};
  return tiles;
}

TEST(TileOrder, BandsRunToAndFroInTheRasterDirection) {
  EXPECT_THAT(visits(2, 2, Raster::along_m, 1), ElementsAre(Pair(0, 0), Pair(1, 0), Pair(1, 1), Pair(0, 1)));
  EXPECT_THAT(visits(2, 2, Raster::along_n, 1), ElementsAre(Pair(0, 0), Pair(0, 1), Pair(1, 1), Pair(1, 0)));
  EXPECT_THAT(visits(3, 2, Raster::along_n, 2),
              ElementsAre(Pair(0, 0), Pair(1, 0), Pair(0, 1), Pair(1, 1), Pair(2, 1), Pair(2, 0)));
}

TEST(TileOrder, NumbersTheMostBlocks) {
  const struct {
    TileCounts tiles;
    ClusterLayout cluster;
    Tile last;
  } cases[] = {
      {{1, largest, 1}, {}, {0, largest - 1, 0}},
      {{1, 1, largest}, {}, {0, 0, largest - 1}},
      {{largest, 1, 1}, {}, {largest - 1, 0, 0}},
      {{1, 46340, 46340}, {}, {0, 46339, 46339}},  // 5793 bands, so the last runs forwards.
      {{1, largest, 7}, {.log2_m = 3}, {0, largest, 6}},
  };
  for (const auto& [tiles, cluster, last] : cases) {
    const TileOrder order(tiles, cluster, Raster::along_m, 8);
    EXPECT_THAT(order.tile(order.blocks() - 1, cluster.tiles() - 1), FieldsAre(last.batch, last.m, last.n));
  }
}

using TileKey = std::tuple<u32, int, int>;
TileKey key(const Tile& tile) { return {tile.batch, tile.m, tile.n}; }

using Works = std::vector<Work>;

Works works_of(const TileSchedule& schedule, u32 worker, u32 rank = 0) {
  Works works;
  for (const Work work : Scheduler(schedule, worker, schedule.partition().workers, rank)) works.push_back(work);
  return works;
}

/// The K of each step that a CTA takes, in order.
std::vector<int> walk(const Works& works) {
  std::vector<int> steps;
  for (const Work& work : works) {
    for (int step = 0, k = work.k_first; step < work.steps(); ++step, k = work.after(k)) steps.push_back(k);
  }
  return steps;
}

/// What the CTAs at one place in their cluster do, over all workers and layers.
Works works_at(const TileSchedule& schedule, u32 place) {
  Works works;
  for (u32 worker = 0; worker < schedule.partition().workers; ++worker) {
    for (u32 rank = place; rank < schedule.cluster().ctas(); rank += schedule.cluster().tiles()) {
      for (const Work& work : works_of(schedule, worker, rank)) works.push_back(work);
    }
  }
  return works;
}

/// The cuts of each tile follow one another from 0 to the end of K, and `parts` describes them.
void check_parts(const TileSchedule& schedule, KSteps k, u32 place) {
  const Partition& partition = schedule.partition();
  std::map<TileKey, Works> tiles;
  for (const Work& work : works_at(schedule, place)) tiles[key(work.tile)].push_back(work);
  ASSERT_EQ(tiles.size(), partition.whole_blocks + partition.cut_blocks());

  std::set<u32> slots;
  std::set<u32> meeting_points;
  for (u32 index = 0; index < partition.cut_blocks(); ++index) {
    const BlockParts parts = schedule.parts_of_cut_block(index);
    Works works = std::move(tiles[key(schedule.tile_of_cut_block(index, place))]);
    ASSERT_EQ(works.size(), parts.count);
    if (parts.count == 1) {
      ASSERT_TRUE(schedule.is_whole(works[0]));
      continue;
    }
    ASSERT_LT(parts.meeting_point, partition.meeting_points());
    ASSERT_TRUE(meeting_points.insert(parts.meeting_point).second);

    std::ranges::sort(works, std::greater{}, &Work::k_begin);
    ASSERT_EQ(works.back().k_begin, 0);
    for (u32 part = 0; part < parts.count; ++part) {
      const Work& work = works[part];
      ASSERT_EQ(work.k_end, part == 0 ? static_cast<int>(k.count) : works[part - 1].k_begin);
      ASSERT_FALSE(schedule.is_whole(work));
      ASSERT_EQ(schedule.part_number(work), part);
      ASSERT_THAT(schedule.parts(work),
                  FieldsAre(parts.count, parts.meeting_point, parts.top_slot, parts.bottom_slot, parts.slot_stride));
      ASSERT_LT(parts.slot(part), partition.slots());
      ASSERT_TRUE(slots.insert(parts.slot(part)).second);
    }
  }
  for (const auto& [tile, uncut] : tiles) {
    for (const Work& work : uncut) ASSERT_TRUE(schedule.is_whole(work));
  }
}

enum class Kind { data_parallel, split_k, layered_split_k, stream_k };

/// A random problem, and the launches that do it between them.
struct Trial {
  Trial(Kind kind, u32 seed) : random(seed) {
    tiles = {.batch = between(1, 3), .m = between(1, between(1, 14)), .n = between(1, between(1, 14))};
    k = {.count = between(1, between(1, 70)), .multiple = between(1, between(1, 5))};
    most_workers = between(1, between(1, 200));
    least_steps = between(0, between(0, 12));
    cluster.log2_m = between(0, between(0, 3));
    cluster.log2_n = between(0, between(0, 3 - cluster.log2_m));
    if (kind == Kind::layered_split_k) {
      cluster.layers = between(1, smaller(16 / cluster.tiles(), k.grains()));
      most_workers = largest;  // Each block has its own.
    }

    const auto raster = static_cast<Raster>(between(0, 1));
    const TileOrder order(tiles, cluster, raster, between(1, 9));
    const u32 blocks_per_pass = between(0, 3) == 0 ? between(1, order.blocks()) : order.blocks();
    for (u32 first = 0; first < order.blocks(); first += blocks_per_pass) {
      Partition pass = partition(kind, smaller(blocks_per_pass, order.blocks() - first));
      pass.first_block = first;
      passes.emplace_back(order, k, pass);
    }
  }

  u32 between(u32 least, u32 most) { return least + random() % (most - least + 1); }

  Partition partition(Kind kind, u32 blocks) {
    if (kind == Kind::data_parallel) return Partition::data_parallel(blocks, most_workers);
    if (kind == Kind::split_k) return Partition::split_k(blocks, between(1, k.grains()), most_workers);
    if (kind == Kind::layered_split_k) return Partition::split_k(blocks, cluster.layers, blocks);
    return Partition::stream_k(blocks, k, most_workers, between(0, ceil_div(blocks, most_workers)), least_steps);
  }

  std::minstd_rand random;
  TileCounts tiles{};
  KSteps k;
  ClusterLayout cluster;
  u32 most_workers;
  u32 least_steps;
  std::vector<TileSchedule> passes;
};

void for_each_trial(Kind kind, const auto& check) {
  std::mt19937 seeds(2);
  for (int trial = 0; trial < 500 && !testing::Test::HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    check(Trial(kind, seeds()));
  }
}

void for_each_pass(Kind kind, const auto& check) {
  for_each_trial(kind, [&](const Trial& trial) {
    for (const TileSchedule& schedule : trial.passes) check(trial, schedule);
  });
}

using EverySchedule = testing::TestWithParam<Kind>;

std::string name_of(const testing::TestParamInfo<Kind>& test) {
  constexpr const char* names[] = {"data_parallel", "split_k", "layered_split_k", "stream_k"};
  return names[static_cast<int>(test.param)];
}

INSTANTIATE_TEST_SUITE_P(Scheduler, EverySchedule,
                         testing::Values(Kind::data_parallel, Kind::split_k, Kind::layered_split_k, Kind::stream_k),
                         name_of);

TEST_P(EverySchedule, CoversEachStepOfEachTileOnce) {
  for_each_trial(GetParam(), [](const Trial& trial) {
    std::map<TileKey, std::vector<int>> counts;
    for (const TileSchedule& schedule : trial.passes) {
      for (u32 place = 0; place < trial.cluster.tiles(); ++place) {
        for (const Work& work : works_at(schedule, place)) {
          auto& steps = counts.try_emplace(key(work.tile), trial.k.count).first->second;
          for (const int k : walk({work})) ++steps.at(k);
        }
      }
    }
    const u32 m = round_up(trial.tiles.m, trial.cluster.size_m());
    const u32 n = round_up(trial.tiles.n, trial.cluster.size_n());
    ASSERT_EQ(counts.size(), trial.tiles.batch * m * n);
    for (const auto& [tile, steps] : counts) {
      const auto [batch, tile_m, tile_n] = tile;
      ASSERT_TRUE(batch < trial.tiles.batch && static_cast<u32>(tile_m) < m && static_cast<u32>(tile_n) < n);
      ASSERT_THAT(steps, Each(1));
    }
  });
}

TEST_P(EverySchedule, MakesNoEmptyWorkAndCutsAtMultiples) {
  for_each_pass(GetParam(), [](const Trial& trial, const TileSchedule& schedule) {
    for (const Work& work : works_at(schedule, 0)) {
      ASSERT_LE(work.k_begin, work.k_first);
      ASSERT_LT(work.k_first, work.k_end);
      ASSERT_EQ(work.k_begin % trial.k.multiple, 0);
      ASSERT_EQ(work.k_first % trial.k.multiple, 0);
      ASSERT_TRUE(work.k_end % trial.k.multiple == 0 || std::cmp_equal(work.k_end, trial.k.count));
    }
  });
}

TEST_P(EverySchedule, LaunchesNoIdleWorkerAndNoneTooMany) {
  for_each_pass(GetParam(), [](const Trial& trial, const TileSchedule& schedule) {
    const u32 workers = schedule.partition().workers;
    ASSERT_LE(workers, trial.most_workers);
    for (u32 worker = 0; worker < workers; ++worker) ASSERT_FALSE(works_of(schedule, worker).empty());
  });
}

// A CTA that took other steps than its neighbours would wait for ever for their share of a load.
TEST_P(EverySchedule, KeepsALayerInStepAndItsMasksNameWhoSharesALoad) {
  for_each_pass(GetParam(), [](const Trial& trial, const TileSchedule& schedule) {
    const ClusterLayout& cluster = trial.cluster;
    for (u32 worker = 0; worker < schedule.partition().workers; ++worker) {
      std::vector<Works> ranks(cluster.ctas());
      for (u32 rank = 0; rank < cluster.ctas(); ++rank) ranks[rank] = works_of(schedule, worker, rank);
      for (u32 rank = 0; rank < cluster.ctas(); ++rank) {
        const Works& leader = ranks[rank - cluster.place(rank)];
        ASSERT_EQ(ranks[rank].size(), ranks[0].size());
        ASSERT_EQ(walk(ranks[rank]), walk(leader));
        for (std::size_t i = 0; i < leader.size(); ++i) {
          const Work& mine = ranks[rank][i];
          ASSERT_EQ(key(mine.tile), key(ranks[cluster.place(rank)][i].tile));
          u32 same_a = 0;
          u32 same_b = 0;
          for (u32 other = 0; other < cluster.ctas(); ++other) {
            const Work& theirs = ranks[other][i];
            if (theirs.tile.batch != mine.tile.batch || theirs.k_first != mine.k_first) continue;
            if (theirs.tile.m == mine.tile.m) same_a |= 1U << other;
            if (theirs.tile.n == mine.tile.n) same_b |= 1U << other;
          }
          ASSERT_EQ(cluster.ranks_sharing_a(rank), same_a);
          ASSERT_EQ(cluster.ranks_sharing_b(rank), same_b);
        }
      }
    }
  });
}

TEST_P(EverySchedule, GivesEachPartItsNumberAndItsOwnSlot) {
  for_each_pass(GetParam(), [](const Trial& trial, const TileSchedule& schedule) {
    check_parts(schedule, trial.k, trial.cluster.tiles() - 1);
  });
}

TEST(SplitK, CutsEveryBlockEvenly) {
  for_each_pass(Kind::split_k, [](const Trial& trial, const TileSchedule& schedule) {
    const u32 splits = schedule.partition().shares_per_group;
    for (const Work& work : works_at(schedule, 0)) {
      const u32 grains = ceil_div<u32>(work.steps(), trial.k.multiple);
      ASSERT_TRUE(grains == trial.k.grains() / splits || grains == ceil_div(trial.k.grains(), splits));
    }
  });
}

/// What a worker does after its whole waves.
Works share_of(const TileSchedule& schedule, u32 worker) {
  Works works = works_of(schedule, worker);
  const u32 waves = ceil_div(schedule.partition().whole_blocks, schedule.partition().workers);
  works.erase(works.begin(), works.begin() + smaller<std::size_t>(waves, works.size()));
  return works;
}

TEST(StreamK, SharesAreEvenAndWorthwhile) {
  for_each_pass(Kind::stream_k, [](const Trial& trial, const TileSchedule& schedule) {
    std::vector<u32> grains(schedule.partition().shares());
    for (u32 worker = 0; worker < grains.size(); ++worker) {
      for (const Work& work : share_of(schedule, worker))
        grains[worker] += ceil_div<u32>(work.steps(), trial.k.multiple);
    }
    if (grains.size() < 2) return;
    const auto [least, most] = std::ranges::minmax(grains);
    ASSERT_LE(most - least, 1);
    ASSERT_GE(least * trial.k.multiple, trial.least_steps);  // A short last grain counts in full.
  });
}

TEST(StreamK, LeavesFewWorkersIdleIfKIsDeep) {
  for (u32 workers = 1; workers <= 150; ++workers) {
    for (u32 blocks = 1; blocks <= 300; ++blocks) {
      const Partition partition = Partition::stream_k(blocks, {.count = 4096}, workers, 0, 8);
      ASSERT_GE(partition.shares(), workers - workers / 16) << blocks << " blocks, " << workers << " workers";
    }
  }
}

TEST(StreamK, NeighboursInDifferentGroupsAreAtTheSameK) {
  for_each_pass(Kind::stream_k, [](const Trial& /*trial*/, const TileSchedule& schedule) {
    const Partition& partition = schedule.partition();
    for (u32 worker = 0; worker < partition.shares(); ++worker) {
      ASSERT_EQ(walk(works_of(schedule, worker)), walk(works_of(schedule, worker - worker % partition.groups)));
    }
  });
}

TEST(StreamK, GroupsAsManyBlocksAsItCan) {
  const struct {
    u32 blocks;
    u32 workers;
    u32 groups;
  } cases[] = {{32, 132, 32}, {66, 132, 66}, {48, 132, 16}, {144, 132, 12}, {67, 132, 1}};
  for (const auto& [blocks, workers, groups] : cases) {
    EXPECT_EQ(Partition::stream_k(blocks, {.count = 128}, workers, 0, 1).groups, groups) << blocks;
  }
}

// A worker is either as far from K = 0 as it has come, or as far from the end of K as it has to go. Shares have two
// lengths, and a short last grain makes two of each.
TEST(StreamK, ATailAndOneWaveStayAtAFewK) {
  for_each_trial(Kind::stream_k, [](Trial trial) {
    const u32 workers = trial.between(2, 132);
    const u32 waves = trial.between(1, 2);
    const u32 blocks = waves * workers + trial.between(1, workers - 1);
    const TileSchedule schedule(TileOrder({1, blocks, 1}, {}, Raster::along_m, 1), trial.k,
                                Partition::stream_k(blocks, trial.k, workers, waves - 1, 1));
    std::map<std::size_t, std::set<int>> ks_at_time;
    for (u32 worker = 0; worker < workers; ++worker) {
      const std::vector<int> steps = walk(works_of(schedule, worker));
      for (std::size_t time = 0; time < steps.size(); ++time) ks_at_time[time].insert(steps[time]);
    }
    for (const auto& [time, ks] : ks_at_time) ASSERT_LE(ks.size(), trial.k.count % trial.k.multiple == 0 ? 3 : 5);
  });
}

TEST(Limits, TheDeepestKIsCutRight) {
  for (const auto& [blocks, k] : std::vector<std::pair<u32, KSteps>>{{1, {largest, 1}},
                                                                     {1, {largest, largest}},
                                                                     {7, {largest / 7, 1}},
                                                                     {139, {largest, 1000}},
                                                                     {3, {largest, 1U << 30}}}) {
    const TileOrder order({.batch = blocks, .m = 1, .n = 1}, {}, Raster::along_m, 1);
    SCOPED_TRACE(testing::Message() << blocks << " blocks of " << k.count << " steps in multiples of " << k.multiple);
    for (const u32 workers : {1, 132}) {
      check_parts({order, k, Partition::stream_k(blocks, k, workers, 0, 4)}, k, 0);
      check_parts({order, k, Partition::split_k(blocks, smaller(k.grains(), 77U), workers)}, k, 0);
    }
  }
}

TEST(Limits, ProductsBeyond32BitsDoNotWrapRound) {
  EXPECT_EQ(Partition::stream_k(200, {.count = 64}, 128, 1U << 25, 1).whole_blocks, 200);
  EXPECT_EQ(Partition::stream_k(128, {.count = 1U << 25}, 128, 0, 1).shares(), 128);
}

TEST(Limits, TheLastOfTheMostBlocksAreReached) {
  constexpr KSteps k{.count = 64};
  constexpr u32 workers = 1U << 24;
  const TileOrder order({.batch = largest, .m = 1, .n = 1}, {}, Raster::along_m, 1);
  for (const Partition& partition :
       {Partition::data_parallel(largest, workers), Partition::stream_k(largest, k, workers, largest, 1),
        Partition::stream_k(largest, k, workers, largest / workers, 1)}) {
    const TileSchedule schedule(order, k, partition);
    const u32 last_worker = partition.groups > 0 ? partition.shares() - 1 : (largest - 1) % workers;
    const Work last = works_of(schedule, last_worker).at(largest / workers);
    EXPECT_EQ(last.tile.batch, largest - 1);
    EXPECT_EQ(last.k_end, k.count);
  }

  Partition last_pass = Partition::stream_k(200, k, 132, 0, 1);
  last_pass.first_block = largest - 200;
  const TileSchedule schedule(order, k, last_pass);
  check_parts(schedule, k, 0);
  EXPECT_EQ(works_of(schedule, 131).front().tile.batch, largest - 1);
}

}  // namespace
}  // namespace tilery
