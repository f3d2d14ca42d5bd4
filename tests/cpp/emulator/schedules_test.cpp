// What the schedules and reductions promise: that they finish, and which of them give the same bits.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "core/text.h"
#include "tilery/emulator.h"
#include "trial/gemm_trial.h"
#include "trial/values.h"

namespace tilery {
namespace {

// Clusters start in order under the first, and in reverse under the second.
constexpr EmulatorOptions forwards{.seed = 0, .resident_clusters = 1};
constexpr EmulatorOptions backwards{.seed = 1, .resident_clusters = 1};

std::vector<GemmCase> cases_in(const std::string& group) {
  const Emulation emulation("sm_90a");
  std::vector<GemmCase> cases = selftest_cases(Device::cpu());
  std::erase_if(cases, [&](const GemmCase& test) { return !test.name.starts_with(group + '/'); });
  return cases;
}

std::uint64_t checked_hash(const GemmCase& test, const EmulatorOptions& options) {
  const Emulation emulation("sm_90a", options);
  const TrialReport report = run_trial(test, Device::cpu(), false);
  EXPECT_TRUE(report.passed) << report.kernel;
  return report.output_hash;
}

class CutK : public testing::TestWithParam<std::string> {};

// The selftest has the integer inputs, whose sums are the same in any order.
TEST_P(CutK, FinishesWithOneResidentClusterAndGivesTheSameBitsInEitherOrder) {
  const std::vector<GemmCase> cases = cases_in(GetParam());
  ASSERT_GT(cases.size(), 40);
  for (GemmCase test : cases) {
    if (test.fill == Fill::normal) continue;  // It has a twin.
    SCOPED_TRACE(test.name);
    test.fill = Fill::normal;
    const std::uint64_t hash = checked_hash(test, forwards);
    const std::uint64_t reversed = checked_hash(test, backwards);
    EXPECT_TRUE(hash == reversed || test.choices.reduction == Reduction::unordered);
  }
}

INSTANTIATE_TEST_SUITE_P(Schedules, CutK, testing::Values("split_k", "stream_k"),
                         [](const auto& info) { return info.param; });

/// An fp32 result hides no bit of the sums.
GemmCase in_parts(const GemmChoices& cut, Reduction reduction) {
  GemmCase test{.m = 60, .n = 168, .k = 13 * 64 - 8, .d_type = fp32, .choices = cut};
  test.choices.kernel = "sm90_single";
  test.choices.tile = {64, 64};
  test.choices.cluster = ClusterShape{};
  test.choices.reduction = reduction;
  return test;
}

TEST(Reductions, OrderedAndSeparateGiveTheSameBits) {
  const GemmChoices cuts[] = {
      {.splits = 3}, {.splits = 13}, {.sm_limit = 2, .whole_waves = 0}, {.sm_limit = 8, .whole_waves = 0}};
  const EmulatorOptions options{.seed = 2, .sms = 8};
  for (const GemmChoices& cut : cuts) {
    EXPECT_EQ(checked_hash(in_parts(cut, Reduction::ordered), options),
              checked_hash(in_parts(cut, Reduction::separate), options))
        << &cut - cuts;
  }
}

TEST(Reductions, OnlyUnorderedDependsOnTheOrderOfArrival) {
  for (const Reduction reduction : {Reduction::ordered, Reduction::unordered}) {
    const GemmCase test = in_parts({.splits = 4}, reduction);
    EXPECT_EQ(checked_hash(test, forwards) == checked_hash(test, backwards), reduction == Reduction::ordered)
        << concat(reduction);
  }
}

TEST(Reductions, GoOnInASecondPassWhenTheCountersRunOut) {
  for (const Reduction reduction : {Reduction::ordered, Reduction::separate}) {
    // Each tile takes four of the 4096 counters.
    checked_hash({.m = 3,
                  .n = 8,
                  .k = 72,
                  .a_batch = {1025},
                  .b_batch = {1025},
                  .beta = 1,
                  .choices = {.kernel = "sm90_single",
                              .tile = {{16, 64}},
                              .cluster = ClusterShape{},
                              .splits = 2,
                              .reduction = reduction},
                  .fill = Fill::integers,
                  .c_form = CForm::output},
                 {});
  }
}

TEST(Plans, TakeACThatTheirFoldedBatchDoesNotSuit) {
  constexpr std::int64_t batch = 3;
  constexpr std::int64_t side = 8;
  std::vector<std::uint16_t> zeros(batch * side * side);
  std::vector<float> c(batch * side * side);
  std::vector<float> d(c.size());
  for (std::size_t i = 0; i < c.size(); ++i) c[i] = static_cast<float>(i);
  const TensorView a{zeros.data(), bf16, {batch, side, side}};
  const TensorView b{zeros.data(), bf16, {side, side}};
  const TensorView out{d.data(), fp32, {batch, side, side}};

  const Emulation emulation("sm_90a");
  const GemmPlan plan = plan_gemm(a, b, out);
  plan.run(a, b, out, {.c = TensorView{c.data(), fp32, {side, side}}});
  for (std::size_t i = 0; i < d.size(); ++i) ASSERT_EQ(d[i], c[i % (side * side)]) << i;
  plan.run(a, b, out, {.c = TensorView{c.data(), fp32, {batch, side, side}}});
  EXPECT_EQ(d, c);
}

TEST(BatchInvariance, ARowHasTheSameBitsAloneAndAmongOthers) {
  constexpr std::int64_t most_rows = 200;
  constexpr std::int64_t n = 72;
  constexpr std::int64_t k = 1032;
  const auto random_bf16 = [](std::int64_t count, std::uint64_t key) {
    std::vector<std::uint16_t> values(count);  // Of either sign, from 1/2 to 2.
    for (std::int64_t i = 0; i < count; ++i) values[i] = (random_bits(key, i) & 0x80ff) | 0x3f00;
    return values;
  };
  std::vector<std::uint16_t> a = random_bf16(most_rows * k, 1);
  std::vector<std::uint16_t> b = random_bf16(n * k, 2);
  std::vector<std::uint16_t> c = random_bf16(most_rows * n, 3);
  std::vector<std::uint16_t> bias = random_bf16(n, 4);
  // Exponents far apart, so that the sums are rounded.
  for (std::int64_t i = 0; i < n * k; ++i) b[i] -= random_bits(5, i) % 16 << 7;

  const Emulation emulation("sm_90a", {.sms = 132});
  const auto view = [](auto* data, DType type, const Dims& shape) {
    return TensorView(static_cast<void*>(data), type, shape);
  };
  const auto last_row = [&](std::int64_t m, const GemmChoices& choices) {
    std::vector<std::uint32_t> d(m * n);
    const std::int64_t first = most_rows - m;
    gemm(view(&a[first * k], bf16, {m, k}), view(b.data(), bf16, {n, k}).transposed(), view(d.data(), fp32, {m, n}),
         {.c = view(&c[first * n], bf16, {m, n}), .alpha = 0.3, .beta = 0.7, .bias = view(bias.data(), bf16, {n})},
         choices);
    return std::vector(d.end() - n, d.end());
  };

  const std::pair<std::int64_t, GemmChoices> cases[] = {
      {17, {}},
      {64, {}},
      {200, {}},
      {17, {.tile = {{16, 64}}, .swap_operands = true}},
      {64, {.kernel = "sm90_single", .tile = {{64, 64}}, .swap_operands = false}},
      {200, {.tile = {{128, 256}}, .swap_operands = false}},
      {200, {.tile = {{192, 128}}, .swap_operands = true}},
  };
  const std::vector<std::uint32_t> alone = last_row(1, {.batch_invariant = true});
  for (auto [m, choices] : cases) {
    choices.batch_invariant = true;
    EXPECT_EQ(last_row(m, choices), alone) << m << " rows, tile " << concat(choices.tile.value_or(TileShape{}));
  }
  EXPECT_NE(last_row(1, {.tile = {{16, 64}}, .splits = 2, .reduction = Reduction::ordered}), alone);
}

}  // namespace
}  // namespace tilery
