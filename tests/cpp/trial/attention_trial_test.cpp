#include "trial/attention_trial.h"

#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <set>

#include "core/text.h"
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
    if (test.name.starts_with("large/") || test.options.kernel) continue;
    SCOPED_TRACE(test.name);
    const bool writes = test.batch * test.seq_q * test.heads > 0 || test.all_new_tokens() > 0;
    EXPECT_NO_THROW(EXPECT_NE(run_trial(test, Device::cuda(), false).passed, writes));
  }
  EXPECT_LE(driver->kernels.size(), 68) << "Each kernel takes a few seconds to compile.";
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

/// What a case asks of the loading of its pages.
std::set<std::string> paging_traits(const AttentionCase& test, const AttentionPlan& plan) {
  const TrialCache& cache = *test.cache;
  const bool is_prefill = test.seq_q > plan.config.tile_q();
  std::set<std::string> traits{is_prefill ? "prefill" : "decode"};
  if (plan.config.latent) traits.insert("latent");
  if (cache.has_bad_pages) traits.insert(plan.config.latent ? "bad latent pages" : "bad pages");
  if (test.is_packed() && plan.cuts.kind == KeyCuts::stream_k && plan.cuts.part_rows > 0) traits.insert("packed, cut");
  for (const std::int64_t length : cache.lengths) {
    const std::int64_t past = (length + 1) % page_box_rows - 1;
    if (length > 1 && cache.new_tokens == 0 && past <= 1) traits.insert(concat("past a box by ", past));
  }
  return traits;
}

TEST(AttentionSelftest, BothListsCoverBothWaysOfLoadingPages) {
  const ScriptedDriver driver;
  std::map<std::string, std::set<std::string>> covered;
  for (const AttentionCase& test : attention_cases(Device::cuda())) {
    if (!test.is_paged() || test.options.kernel) continue;
    const AttentionPlan plan = explain_attention(test, driver.gpu()).plan;
    covered[concat(test.name.starts_with("large/") ? "large" : "small", plan.config.gathers() ? ", rows" : ", boxes",
                   ", bytes: ", size_bytes(plan.config.cache))]
        .merge(paging_traits(test, plan));
  }
  EXPECT_EQ(covered.size(), 8);
  const std::set<std::string> all{"decode",           "prefill",          "latent",
                                  "bad pages",        "bad latent pages", "packed, cut",
                                  "past a box by -1", "past a box by 0",  "past a box by 1"};
  for (const auto& [kind, traits] : covered) EXPECT_EQ(traits, all) << kind;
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
