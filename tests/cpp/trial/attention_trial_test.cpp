#include "trial/attention_trial.h"

#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "reference/attention_sequences.h"
#include "trial/attention_explanation.h"
#include "trial/attention_tensors.h"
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
    const bool writes = test.batch * test.seq_q * test.heads > 0 || test.all_new_tokens() > 0;
    EXPECT_NO_THROW(EXPECT_NE(run_trial(test, Device::cuda(), false).passed, writes));
  }
  EXPECT_LE(driver->kernels.size(), 61) << "Each kernel takes a few seconds to compile.";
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

TEST(AttentionSelftest, LargeCasesAreAccepted) {
  const ScriptedDriver driver;
  for (const AttentionCase& test : attention_cases(Device::cuda()))
    EXPECT_NO_THROW(explain_attention(test, driver.gpu())) << test.name;
}

TEST(AttentionTrial, WhatACacheDoesNotUseIsNan) {
  AttentionCase test{.seq_q = 1, .seq_kv = 40, .dim = 1, .options = {.window = {.left = 8}}};
  test.cache = {.lengths = {13}, .page_size = 4, .new_tokens = 1};
  AttentionTensors tensors(test, Device::cpu(), nullptr);
  tensors.fill();
  const AttentionOperands operands = tensors.host_operands();
  int numbers = 0;
  for (std::int64_t slot = 0; slot < operands.v.shape[0] * 4; ++slot)
    numbers += std::isnan(reference::head_of(operands.v, slot / 4, 0).at(slot % 4, 0)) ? 0 : 1;
  EXPECT_EQ(numbers, 8);
}

TEST(AttentionTrial, SeesEachElementOfTheCacheThatIsNotTheReferences) {
  AttentionCase test{.seq_q = 1, .seq_kv = 40, .dim = 8, .cache = TrialCache{.lengths = {13}, .new_tokens = 2}};
  AttentionTensors tensors(test, Device::cpu(), nullptr);
  tensors.fill();
  EXPECT_EQ(tensors.fetch_cache(), 2 * 2 * 8);
  tensors.call([](const auto&... given) { attention(given...); });
  EXPECT_EQ(tensors.fetch_cache(), 0);
  for (const std::int64_t key : {-1, 3, 14, 39}) reference::head_of(tensors.host_operands().v, 0, 0).set(key, 0, 99);
  EXPECT_EQ(tensors.fetch_cache(), 4);
}

TEST(AttentionTrial, IsTimedOnlyIfAskedAndRight) {
  const AttentionCase test{
      .seq_q = 4, .seq_kv = 9, .dim = 8, .cache = TrialCache{.lengths = {5}, .page_size = 2, .new_tokens = 4}};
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
