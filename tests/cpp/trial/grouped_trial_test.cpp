#include "trial/grouped_trial.h"

#include <gtest/gtest.h>

#include <set>

#include "trial/moe_trial.h"
#include "trial/scripted_driver.h"

namespace tilery {
namespace {

TEST(GroupedSelftest, NamesAreUnique) {
  for (const Device device : {Device::cpu(), Device::cuda()}) {
    std::set<std::string> names;
    for (const GroupedCase& test : grouped_cases(device))
      EXPECT_TRUE(names.insert(test.whole.name).second) << test.whole.name;
    for (const MoeCase& test : moe_cases(device)) EXPECT_TRUE(names.insert(test.name).second) << test.name;
  }
}

TEST(GroupedSelftest, PassesOnTheCpu) {
  for (const GroupedCase& test : grouped_cases(Device::cpu()))
    EXPECT_TRUE(run_trial(test, Device::cpu(), false).passed) << test.whole.name;
  for (const MoeCase& test : moe_cases(Device::cpu())) EXPECT_TRUE(run_trial(test, Device::cpu()).passed) << test.name;
}

TEST(ListedTrial, IsTimed) {
  const GroupedCase test{.whole = {.a_type = complex64, .b_type = complex64, .d_type = complex64},
                         .listed = {{5, 6, 7}, {2, 3, 4}}};
  const TrialReport report = run_trial(test, Device::cpu(), true);
  EXPECT_EQ(report.checked, 2 * (5 * 6 + 2 * 3));
  EXPECT_GT(report.time_us.value_or(0), 0);
}

TEST(ListedTrial, RefusesGroupsThatFitOnlyOneByOne) {
  const auto driver = std::make_shared<ScriptedDriver>();
  driver->description.memory_bytes = 1 << 20;
  const DriverOverride override(Device::cuda(), driver);
  EXPECT_THROW(run_trial(GroupedCase{.listed = {{512, 512, 8}, {512, 512, 8}}}, Device::cuda(), false), OutOfMemory);
  EXPECT_TRUE(driver->buffers.empty());
}

TEST(GroupedSelftest, EveryCaseIsAcceptedAndFailsKernelsThatDoNothing) {
  const auto driver = std::make_shared<ScriptedDriver>();
  const DriverOverride override(Device::cuda(), driver);
  for (const GroupedCase& test : grouped_cases(Device::cuda())) {
    if (test.whole.name.starts_with("large/") || test.whole.name.starts_with("portable/")) continue;
    SCOPED_TRACE(test.whole.name);
    TrialReport report;
    EXPECT_NO_THROW(report = run_trial(test, Device::cuda(), false));
    const bool writes_nothing =
        test.split == Split::masked && std::ranges::count(test.sizes, 0) == std::ssize(test.sizes);
    EXPECT_EQ(report.passed, writes_nothing || report.checked == 0);
  }
  for (const MoeCase& test : moe_cases(Device::cuda())) {
    if (test.name.starts_with("large/")) continue;
    SCOPED_TRACE(test.name);
    EXPECT_NO_THROW(EXPECT_EQ(run_trial(test, Device::cuda()).passed, test.tokens == 0));
  }
  EXPECT_LE(driver->kernels.size(), 64) << "Each kernel takes a second to compile.";
}

}  // namespace
}  // namespace tilery
