#include "plan/grouped_plan.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <set>
#include <tuple>

#include "plan/group_timeline.h"
#include "plan/timeline.h"
#include "random_groups.h"
#include "refusal.h"

namespace tilery {
namespace {

using Block = std::tuple<u32, int, int>;  // A group, a row and a column.

/// The parts of one block, in their order, must run from `begin` to `end` of the tensor's K.
void expect_all_of_k(const std::map<int, TableEntry>& parts, const GroupTiling& t, int begin, int end) {
  int reached = begin;
  for (int index = 0; const auto& [part, entry] : parts) {
    ASSERT_EQ(part, index++);
    ASSERT_EQ(entry.parts, parts.size());
    ASSERT_GT(entry.steps, 0);
    const int first = entry.k + (t.axis == Axis::k ? entry.shift : 0);
    ASSERT_EQ(first + entry.lead_k, reached);
    if (t.trims_k) {
      ASSERT_EQ(first % t.step_k, 0);
    } else {
      ASSERT_EQ(entry.lead_k, std::max(-entry.k, 0));  // Only there does the tensor map give zeros.
    }
    reached = first + entry.steps * t.step_k - entry.trail_k;
  }
  // If no other group follows along K, the tensor map clips the last step. An empty K still takes one.
  ASSERT_GE(reached, end);
  ASSERT_LE(reached, t.shares_tensors && t.axis == Axis::k ? end : std::max(end - 1, begin) + t.step_k);
}

void expect_exact_cover(const RandomGroups& groups, const std::vector<TableEntry>& table) {
  const GroupTiling& t = groups.plan.tiling;
  const int tile_n = t.may_turn ? t.block_n / 2 : t.block_n;
  std::map<Block, std::map<int, TableEntry>> blocks;  // Single tiles, if pairs may turn.
  for (const TableEntry& entry : table) {
    int row = entry.row - (t.axis == Axis::m ? entry.shift : 0);
    int column = entry.column - (t.axis == Axis::n ? entry.shift : 0);
    for (int tile = 0; tile < t.block_n / tile_n; ++tile) {
      ASSERT_TRUE((blocks[{entry.group, row, column}].emplace(entry.part, entry).second));
      (entry.turned ? row : column) += entry.turned ? t.block_m : tile_n;
    }
  }
  std::size_t expected = 0;
  for (u32 group = 0; const GroupShape& shape : groups.shapes()) {
    const bool follows = t.shares_tensors && !groups.are_counts && group > 0;
    const auto start = [&](Axis axis) { return follows && axis == t.axis ? groups.sizes[group - 1] : 0; };
    const int first_k = t.trims_k && shape.k == 0 ? 0 : start(Axis::k);
    for (int row = 0; row < shape.m; row += t.block_m) {
      for (int column = 0; column < round_up(shape.n, t.block_n); column += tile_n, ++expected) {
        const auto found = blocks.find({group, start(Axis::m) + row, start(Axis::n) + column});
        ASSERT_NE(found, blocks.end());
        ASSERT_NO_FATAL_FAILURE(expect_all_of_k(found->second, t, first_k, first_k + shape.k));
      }
    }
    ++group;
  }
  ASSERT_EQ(blocks.size(), expected);
}

void expect_room(const GroupedPlan& plan, const std::vector<TableEntry>& table) {
  ASSERT_LE(table.size() + plan.tiling.workers, plan.table_entries());  // Each worker ends on an entry of its own.
  std::set<u32> slots;
  std::map<Block, u32> first_slots;
  for (const TableEntry& entry : table) {
    if (entry.parts == 1) continue;
    ASSERT_LT(entry.first_slot + entry.part, plan.slots());
    ASSERT_TRUE(slots.insert(entry.first_slot + entry.part).second);
    ASSERT_EQ(first_slots.emplace(Block{entry.group, entry.row, entry.column}, entry.first_slot).first->second,
              entry.first_slot);
  }
}

TEST(GroupedPlan, TheTableCoversEveryStepOnceAndFitsItsRoom) {
  int cut = 0;
  int turned = 0;
  for (unsigned seed = 0; seed < 3000; ++seed) {
    SCOPED_TRACE(seed);
    const RandomGroups groups(seed, seed % 101 == 100 ? 700 : static_cast<int>(seed % 13));
    const std::vector<TableEntry> table = groups.plan.table(groups.shapes());
    ASSERT_NO_FATAL_FAILURE(expect_exact_cover(groups, table));
    ASSERT_NO_FATAL_FAILURE(expect_room(groups.plan, table));
    cut += std::ranges::any_of(table, [](const TableEntry& entry) { return entry.parts > 1; }) ? 1 : 0;
    turned += std::ranges::any_of(table, [](const TableEntry& entry) { return entry.turned; }) ? 1 : 0;
  }
  EXPECT_GT(cut, 300);
  EXPECT_GT(turned, 15);
}

const GroupedProblem usual{.whole = {.batch = 8, .m = 1024, .n = 1024, .k = 1024}, .typical_size = 128};

auto planning(const GemmChoices& choices, const GroupedProblem& problem = usual) {
  return [=] { plan_grouped(problem, choices, describe_target("sm_90a")); };
}

TEST(GroupedPlan, RefusesChoicesThatNoKernelFollows) {
  const std::pair<GemmChoices, std::string> cases[] = {
      {{.schedule = Schedule::stream_k}, "groups take data_parallel or split_k"},
      {{.whole_waves = 1}, "groups take data_parallel or split_k"},
      {{.splits = 2}, "`splits` is set"},
      {{.reduction = Reduction::separate}, "`reduction` is separate"},
      {{.loader = Loader::cp_async}, "groups take only tma"},
      {{.constant_b = true}, "`constant_b` is set"},
      {{.cluster = ClusterShape{.m = 2, .n = 2}}, "`cluster` is 2x2"},
      {{.cluster = ClusterShape{.m = 0, .n = 1}}, "`cluster`"},
      {{.cluster = ClusterShape{.m = 2, .n = 1}, .sm_limit = 1}, "`sm_limit`"},
      {{.swizzle = 0}, "`swizzle` is 0"},
      {{.swizzle = 17}, "`swizzle` is 17"},
      {{.tile = TileShape{.m = 24, .n = 24}}, "whose tiles are"},
      {{.stages = 1}, "`stages` is 1"},
      {{.stages = 99}, "`stages` is 99"},
      {{.sm_limit = 0}, "`sm_limit`"},
  };
  for (const auto& [choices, message] : cases) EXPECT_THAT(planning(choices), is_refused_with(message));
}

TEST(GroupedPlan, RefusesProblemsThatNoLaunchTakes) {
  GroupedProblem gathered = usual;
  gathered.gathers = true;
  EXPECT_THAT(planning({.cluster = ClusterShape{.m = 1, .n = 2}}, gathered), is_refused_with("cannot be shared"));
  GroupedProblem huge = usual;
  huge.whole.m = huge.whole.n = 1 << 30;
  EXPECT_THAT(planning({}, huge), is_refused_with("a launch takes at most"));
}

TEST(GroupTimeline, GivesEachEntryToTheFirstFreeWorker) {
  using testing::FieldsAre;
  std::vector<TableEntry> table;
  for (const int steps : {5, 2, 2, 3}) table.push_back({.group = static_cast<u32>(steps), .steps = steps, .parts = 1});
  const GroupTimeline found = group_timeline(table, 2);
  EXPECT_THAT(found.spans, testing::ElementsAre(FieldsAre(0, 0, 5, 5, 0, 1), FieldsAre(1, 0, 2, 2, 0, 1),
                                                FieldsAre(1, 2, 4, 2, 0, 1), FieldsAre(1, 4, 7, 3, 0, 1)));
  EXPECT_EQ(found.steps, 7);
  EXPECT_DOUBLE_EQ(found.busy_share, 12.0 / 14);
}

TEST(GroupTimeline, CountsTheStepsThatItDoesNotDraw) {
  const GroupTimeline found = group_timeline(std::vector(1000, TableEntry{.steps = 2}), 1);
  EXPECT_FALSE(found.complete);
  EXPECT_EQ(found.spans.size(), Timeline::max_tiles_per_sm);
  EXPECT_EQ(found.steps, 2000);
}

}  // namespace
}  // namespace tilery
