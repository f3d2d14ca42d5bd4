// The selftest's attention for each target of the portable kernel.
#include <gmock/gmock.h>

#include <array>
#include <set>

#include "core/known_gpus.h"
#include "tilery/emulator.h"
#include "trial/attention_explanation.h"
#include "trial/needed_kernels.h"
#include "trial/scripted_driver.h"

namespace tilery {
namespace {

constexpr std::array targets{"sm_70", "sm_75", "sm_80", "sm_86", "sm_89", "sm_90a"};

bool is_portable(const AttentionCase& test) { return test.name.find("portable/") != std::string::npos; }

class PortableAttentionSelftest : public testing::TestWithParam<std::size_t> {
 protected:
  [[nodiscard]] std::vector<AttentionCase> all_cases() const {
    const auto driver = std::make_shared<ScriptedDriver>();
    driver->description = gpu;
    const DriverOverride override(Device::cuda(), driver);
    return attention_cases(Device::cuda());
  }

  const char* target = targets[GetParam()];
  GpuDescription gpu = describe_target(target);
};

TEST_P(PortableAttentionSelftest, EveryCaseHasAPlanForTheKernelThatItNames) {
  std::set<std::string> names;
  std::set<std::string> kernels;
  for (const AttentionCase& test : all_cases()) {
    SCOPED_TRACE(test.name);
    EXPECT_TRUE(names.insert(test.name).second);
    const AttentionPlan plan = explain_attention(test, gpu).plan;
    if (plan.ctas == 0) continue;
    EXPECT_EQ(plan.config.portable(), is_portable(test));
    if (!is_portable(test)) continue;
    for (const KernelSource& source : plan.kernels()) kernels.insert(source.name);
  }
  EXPECT_GT(kernels.size(), 40);
  EXPECT_LE(kernels.size(), 200) << "Each kernel takes a few seconds to compile.";
}

// Most cases of a sample are a kernel to compile. `tilery selftest --device emu:sm_80 --filter attention` runs all.
TEST_P(PortableAttentionSelftest, ASamplePassesInTheEmulator) {
  constexpr std::size_t samples = 8;
  const Emulation emulation(target, {.seed = GetParam()});
  std::vector<AttentionCase> cases = attention_cases(Device::cpu());
  std::erase_if(cases, std::not_fn(is_portable));
  ASSERT_GT(cases.size(), 10 * samples);
  for (std::size_t turn = GetParam(); turn < samples * targets.size(); turn += targets.size()) {
    const AttentionCase& test = cases[(turn + 1) * (cases.size() - 1) / (samples * targets.size())];
    EXPECT_NO_THROW(EXPECT_TRUE(run_trial(test, Device::cpu(), false).passed) << test.name) << test.name;
  }
}

TEST_P(PortableAttentionSelftest, PrecompilingListsWhatAnySizesLaunch) {
  for (const auto& [dim, page_size] : {std::pair(64, 0), {128, 16}, {256, 0}, {512, 5}}) {
    AttentionCase test{.seq_q = 9, .seq_kv = 9, .dim = dim, .type = fp16, .options = {.kernel = "portable"}};
    if (page_size > 0) test.cache = TrialCache{.page_size = page_size};
    std::set<std::string> listed;
    for (const KernelSource& source : kernels_for_attention(test, gpu)) listed.insert(source.name);
    for (test.seq_q = 1; test.seq_q < 5000; test.seq_q += 1 + test.seq_q / 4) {
      for (const std::int64_t heads : {1, 3, 8}) {
        test.heads = heads, test.seq_kv = 3000 * heads;
        for (const KernelSource& source : explain_attention(test, gpu).plan.kernels())
          EXPECT_TRUE(listed.contains(source.name)) << source.name;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, PortableAttentionSelftest, testing::Range<std::size_t>(0, targets.size()),
                         [](const auto& info) { return targets[info.param]; });

}  // namespace
}  // namespace tilery
