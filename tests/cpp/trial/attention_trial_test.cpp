#include "trial/attention_trial.h"

#include <gtest/gtest.h>

#include <set>

#include "trial/attention_explanation.h"
#include "trial/scripted_driver.h"

namespace tilery {
namespace {

TEST(AttentionSelftest, NamesAreUnique) {
  for (const Device device : {Device::cpu(), Device::cuda()}) {
    std::set<std::string> names;
    for (const AttentionCase& test : attention_cases(device)) EXPECT_TRUE(names.insert(test.name).second) << test.name;
  }
}

TEST(AttentionSelftest, PassesOnTheCpu) {
  for (const AttentionCase& test : attention_cases(Device::cpu()))
    EXPECT_TRUE(run_trial(test, Device::cpu(), false).passed) << test.name;
}

TEST(AttentionSelftest, EveryCaseIsAcceptedAndFailsKernelsThatDoNothing) {
  const auto driver = std::make_shared<ScriptedDriver>();
  const DriverOverride override(Device::cuda(), driver);
  for (const AttentionCase& test : attention_cases(Device::cuda())) {
    if (test.name.starts_with("large/")) continue;
    SCOPED_TRACE(test.name);
    EXPECT_NO_THROW(
        EXPECT_EQ(run_trial(test, Device::cuda(), false).passed, test.batch * test.seq_q * test.heads == 0));
  }
  EXPECT_LE(driver->kernels.size(), 26) << "Each kernel takes two seconds to compile.";
}

TEST(AttentionSelftest, CasesThatAllowFp16SumsGetThem) {
  const auto driver = std::make_shared<ScriptedDriver>();
  const DriverOverride override(Device::cuda(), driver);
  int found = 0;
  for (const AttentionCase& test : attention_cases(Device::cuda())) {
    if (!test.options.fast_accumulate || test.type != fp16) continue;
    EXPECT_TRUE(explain_attention(test, driver->gpu()).plan.config.half_sums) << test.name;
    ++found;
  }
  EXPECT_GT(found, 0);
}

TEST(AttentionTrial, IsTimedOnlyIfAskedAndRight) {
  const AttentionCase test{.seq_q = 4, .seq_kv = 4, .dim = 8};
  EXPECT_FALSE(run_trial(test, Device::cpu(), false).time_us);
  EXPECT_TRUE(run_trial(test, Device::cpu(), true).time_us);
  const DriverOverride override(Device::cuda(), std::make_shared<ScriptedDriver>());
  EXPECT_FALSE(run_trial(test, Device::cuda(), true).time_us);
}

TEST(AttentionTrial, RefusesSizesThatCannotFit) {
  EXPECT_THROW((run_trial(AttentionCase{.batch = 1 << 20, .seq_q = 1 << 20, .dim = 512}, Device::cpu(), false)),
               OutOfMemory);
  EXPECT_THROW((run_trial(AttentionCase{.seq_q = -1, .dim = 8}, Device::cpu(), false)), InvalidArgument);
}

}  // namespace
}  // namespace tilery
