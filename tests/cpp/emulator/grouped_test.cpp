// The kernels of grouped GEMM and of the expert layer, which are right: no report, and the right result.
#include <gtest/gtest.h>

#include "emulator/seeded_shards.h"
#include "tilery/emulator.h"
#include "trial/grouped_case_list.h"
#include "trial/grouped_trial.h"
#include "trial/moe_trial.h"

namespace tilery {
namespace {

class EmulatedGroups : public SeededShards {};

TEST_P(EmulatedGroups, GemmPasses) {
  std::vector<GroupedCase> cases = listed(grouped_cases);
  std::erase_if(cases, [](const GroupedCase& test) {
    return test.whole.name.starts_with("portable/");
  });  // Tested with the trials.
  ASSERT_GT(cases.size(), 100);
  for_each_own(cases, [](const GroupedCase& test) {
    SCOPED_TRACE(test.whole.name);
    EXPECT_NO_THROW(EXPECT_TRUE(run_trial(test, Device::cpu(), false).passed));
  });
}

TEST_P(EmulatedGroups, MoePasses) {
  const std::vector<MoeCase> cases = listed(moe_cases);
  ASSERT_GT(cases.size(), 20);
  for_each_own(cases, [](const MoeCase& test) {
    SCOPED_TRACE(test.name);
    EXPECT_NO_THROW(EXPECT_TRUE(run_trial(test, Device::cpu()).passed));
  });
}

INSTANTIATE_TEST_SUITE_P(Shards, EmulatedGroups, testing::Range<std::size_t>(0, SeededShards::shards));

// These fetch codes late, or scales a few at a time.
TEST(EmulatedFp8ByInt4, PassesWithTheTilesThatHaveNoRegistersToSpare) {
  const Emulation emulation("sm_90a", {.seed = 2});
  const auto expect_pass = [](const auto& test, const std::string& kernel) {
    const TrialReport report = run_trial(test, Device::cpu(), false);
    EXPECT_TRUE(report.passed) << report.kernel;
    EXPECT_TRUE(report.kernel.starts_with(kernel)) << report.kernel;
  };
  GroupedCase groups = with_formats(planned(Split::rows, {37, 0, 70}, 9, 256, 400), formats::fp8_row, formats::int4);
  groups.whole.b_scales.zeros = true;
  groups.whole.choices.tile = {{64, 256}};
  expect_pass(groups, "sm90_cooperative 64x256");
  groups.listed = {{37, 264, 400}, {70, 8, 128}};
  expect_pass(groups, "sm90_cooperative 64x256");

  GemmCase gated = groups.whole;
  gated.activation = Activation::swiglu;
  gated.fill = Fill::normal;
  gated.choices.tile = {{192, 128}};
  expect_pass(gated, "sm90_cooperative 192x128");
}

}  // namespace
}  // namespace tilery
