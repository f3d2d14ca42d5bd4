// The kernels of attention, which are right: no report, and the right result.
#include <gtest/gtest.h>

#include "tilery/emulator.h"
#include "trial/attention_trial.h"

namespace tilery {
namespace {

// Early and late completion, and the tightest residency.
const EmulatorOptions settings[] = {{.seed = 0}, {.seed = 1, .resident_clusters = 1}};

class EmulatedAttention : public testing::TestWithParam<std::size_t> {};

TEST_P(EmulatedAttention, Passes) {
  const Emulation emulation("sm_90a", settings[GetParam()]);
  const std::vector<AttentionCase> cases = attention_cases(Device::cpu());
  ASSERT_GT(cases.size(), 100);
  for (const AttentionCase& test : cases) {
    SCOPED_TRACE(test.name);
    EXPECT_NO_THROW(EXPECT_TRUE(run_trial(test, Device::cpu(), false).passed));
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, EmulatedAttention, testing::Range<std::size_t>(0, std::size(settings)));

}  // namespace
}  // namespace tilery
