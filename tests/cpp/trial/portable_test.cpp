// The selftest for each target of the portable kernel.
#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <set>

#include "core/known_gpus.h"
#include "plan/catalogue.h"
#include "tilery/emulator.h"
#include "trial/grouped_trial.h"
#include "trial/moe_trial.h"
#include "trial/needed_kernels.h"
#include "trial/scripted_driver.h"

namespace tilery {
namespace {

constexpr std::array targets{"sm_70", "sm_75", "sm_80", "sm_86", "sm_89", "sm_90a"};

struct NamedTrial {
  std::string name;
  std::function<TrialReport()> run;
};

/// The small cases that take the portable kernel.
std::vector<NamedTrial> portable_trials(bool is_hopper) {
  const Device cpu = Device::cpu();
  std::vector<NamedTrial> trials;
  for (const GemmCase& test : selftest_cases(cpu))
    trials.push_back({test.name, [=] { return run_trial(test, cpu, false); }});
  for (const GroupedCase& test : grouped_cases(cpu))
    trials.push_back({test.whole.name, [=] { return run_trial(test, cpu, false); }});
  for (const MoeCase& test : moe_cases(cpu)) trials.push_back({test.name, [=] { return run_trial(test, cpu); }});
  if (is_hopper) std::erase_if(trials, [](const NamedTrial& trial) { return !trial.name.starts_with("portable/"); });
  return trials;
}

class PortableSelftest : public testing::TestWithParam<std::size_t> {
 protected:
  const char* target = targets[GetParam()];
  GpuDescription gpu = describe_target(target);
};

class WholePortableSelftest : public testing::TestWithParam<std::string> {};

TEST_P(WholePortableSelftest, EveryCaseIsAcceptedAndLoadsOnlyKernelsOfTheGpu) {
  const GpuDescription gpu = describe_target(GetParam());
  const auto driver = std::make_shared<ScriptedDriver>();
  driver->description = gpu;
  driver->description.emulated = true;
  const DriverOverride override(Device::cpu(), driver);
  std::set<std::string> names;
  for (const auto& trial : portable_trials(/*is_hopper=*/false)) {
    EXPECT_TRUE(names.insert(trial.name).second) << trial.name;
    EXPECT_NO_THROW(trial.run()) << trial.name;
  }
  EXPECT_GT(names.size(), 1000);
  EXPECT_LE(driver->kernels.size(), 250) << "Each kernel takes a second to compile.";
  EXPECT_THAT(driver->kernels, testing::Each(testing::Not(testing::HasSubstr("sm90"))));
  for (const KernelSource& source : catalogue(Coverage::whole, gpu)) driver->kernels.erase(source.name);
  EXPECT_THAT(driver->kernels, testing::IsEmpty());
}

// The fewest instructions and the most, each with little shared memory.
INSTANTIATE_TEST_SUITE_P(Targets, WholePortableSelftest, testing::Values("sm_70", "sm_75", "sm_89"));

TEST_P(PortableSelftest, EveryGemmHasAPlan) {
  const auto driver = std::make_shared<ScriptedDriver>();
  driver->description = gpu;
  const DriverOverride override(Device::cuda(), driver);
  int large = 0;
  for (const GemmCase& test : selftest_cases(Device::cuda())) {
    EXPECT_NO_THROW(kernels_for_case(test, gpu)) << test.name;
    large += test.name.starts_with("large/portable/") ? 1 : 0;
  }
  EXPECT_GE(large, 10);
}

// Nearly each case of a sample is a kernel to compile. `tilery selftest --device emu:sm_80` runs them all.
TEST_P(PortableSelftest, ASamplePassesInTheEmulator) {
  constexpr std::size_t samples = 10;
  const Emulation emulation(target, {.seed = GetParam()});
  const std::vector<NamedTrial> trials = portable_trials(gpu.is_hopper());
  for (std::size_t turn = GetParam(); turn < samples * targets.size(); turn += targets.size()) {
    const NamedTrial& trial = trials[(turn + 1) * (trials.size() - 1) / (samples * targets.size())];
    EXPECT_NO_THROW(EXPECT_TRUE(trial.run().passed) << trial.name) << trial.name;
  }
}

TEST_P(PortableSelftest, PrecompilingListsWhatACallLoads) {
  const auto driver = std::make_shared<ScriptedDriver>();
  driver->description = gpu;
  const DriverOverride override(Device::cuda(), driver);
  GemmCase test{.n = 136, .k = 2050, .a_type = fp16, .b_type = fp16, .choices = {.kernel = "portable"}};
  for (const std::int64_t m : {3, 300}) {
    test.m = m;
    run_trial(test, Device::cuda(), false);
  }
  ASSERT_FALSE(driver->kernels.empty());
  for (const KernelSource& source : kernels_for_any_size(test, gpu)) driver->kernels.erase(source.name);
  EXPECT_THAT(driver->kernels, testing::IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(Targets, PortableSelftest, testing::Range<std::size_t>(0, targets.size()),
                         [](const auto& info) { return targets[info.param]; });

// sm_100a widens FP8. No H100 has the instructions of sm_120a for it, so their evidence is the emulator's.
TEST(PortableFp8, PassesInTheEmulatorOfNewerGpus) {
  const std::pair<const char*, std::string> table[] = {{"sm_100a", "portable/mixed/fp8_by_int4/one_scale_normal"},
                                                       {"sm_120a", "portable/mixed/fp8_by_int4/one_scale_normal"},
                                                       {"sm_120a", "portable/fp8/types/128x128_e4m3_e5m2_normal"},
                                                       {"sm_120a", "portable/sparse/e4m3/normal"}};
  for (const auto& [target, name] : table) {
    const Emulation emulation(target);
    const std::vector<GemmCase> cases = selftest_cases(Device::cpu());
    const auto test = std::ranges::find(cases, name, &GemmCase::name);
    ASSERT_NE(test, cases.end()) << name;
    const TrialReport report = run_trial(*test, Device::cpu(), false);
    EXPECT_TRUE(report.passed) << name;
    EXPECT_THAT(report.kernel, testing::StartsWith("portable"));
  }
}

}  // namespace
}  // namespace tilery
