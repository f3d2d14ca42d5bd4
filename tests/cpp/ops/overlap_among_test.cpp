#include "ops/overlap_among.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "ops/overlap.h"

namespace tilery {
namespace {

void* address(std::int64_t offset_bytes) { return reinterpret_cast<void*>((std::int64_t{1} << 40) + offset_bytes); }

std::vector<OwnedView> each_its_own(const std::vector<TensorView>& views, std::size_t written) {
  std::vector<OwnedView> owned;
  owned.reserve(views.size());
  for (std::size_t i = 0; i < views.size(); ++i) owned.push_back({&views[i], "view", i, i < written});
  return owned;
}

TEST(OverlapAmong, AgreesWithComparingEveryPair) {
  std::mt19937 random(1);
  const auto below = [&](int limit) { return static_cast<std::int64_t>(random() % limit); };
  int clashes = 0;
  constexpr int rounds = 3000;
  for (int round = 0; round < rounds; ++round) {
    std::vector<TensorView> views;
    for (int i = 0; i < 6; ++i) {
      const TensorView view(address(2 * below(200)), below(2) == 0 ? bf16 : fp32, {below(6), 1 + below(4)},
                            {24 * (below(4) - 1), round % 2 == 0 ? 1 : below(5) - 2});
      views.push_back(below(4) == 0 ? view.transposed() : view);
    }
    bool any = false;
    for (std::size_t i = 0; i < 2; ++i) {
      for (std::size_t j = i + 1; j < views.size(); ++j) any = any || overlap(views[i], views[j]);
    }
    const auto found = find_overlap(each_its_own(views, 2));
    ASSERT_EQ(found.has_value(), any) << round;
    if (!found) continue;
    ++clashes;
    EXPECT_TRUE(found->first.is_written && overlap(*found->first.view, *found->second.view));
  }
  EXPECT_GT(clashes, rounds / 10);
  EXPECT_LT(clashes, rounds * 9 / 10);
}

// Comparing every pair of these would take hours.
TEST(OverlapAmong, ManyColumnsOfOneMatrixAreQuick) {
  constexpr std::int64_t count = 200'000;
  std::vector<TensorView> views;
  views.reserve(count);
  for (std::int64_t i = 0; i < count; ++i) views.emplace_back(address(16 * i), bf16, Dims{4, 8}, Dims{8 * count, 1});
  EXPECT_FALSE(find_overlap(each_its_own(views, count)));
  views[count / 2].shape[1] = 9;
  EXPECT_TRUE(find_overlap(each_its_own(views, count)));
}

}  // namespace
}  // namespace tilery
