// The kernels of grouped GEMM and of the expert layer, which are right: no report, and the right result.
#include <gtest/gtest.h>

#include "emulator/seeded_shards.h"
#include "tilery/emulator.h"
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

}  // namespace
}  // namespace tilery
