#include "ops/tuning.h"

#include <gmock/gmock.h>

#include <thread>

#include "ops/gpu_fixture.h"
#include "refusal.h"

namespace tilery {
namespace {

class LoadedTuning : public OnRecordedGpu {
 protected:
  LoadedTuning() { driver->description.name = "NVIDIA H100 80GB HBM3"; }
  ~LoadedTuning() override { load_tuning(std::nullopt); }

  /// The golden file's tile is one that the planner never picks unasked.
  bool is_tuned(const GemmChoices& choices = {}, std::int64_t m = 1152) {
    const GemmPlan plan = plan_gemm(tensor({m, 8192}), tensor({4096, 8192}).transposed(), tensor({m, 4096}), choices);
    return plan.describe().starts_with("sm90_cooperative 256x128x64, cluster 1x2, 3 stages");
  }
};

TEST_F(LoadedTuning, AThreadThatHasPlannedNoticesALoadOnAnother) {
  EXPECT_FALSE(is_tuned());
  std::thread([] { load_tuning(GOLDEN_TUNING); }).join();
  EXPECT_TRUE(is_tuned());
  EXPECT_THAT([] { load_tuning("no such file"); }, is_refused_with("cannot be read"));
  EXPECT_TRUE(is_tuned());
  load_tuning(std::nullopt);
  EXPECT_FALSE(is_tuned());
}

TEST_F(LoadedTuning, AnEntryAppliesOnlyToItsOwnCall) {
  load_tuning(GOLDEN_TUNING);
  EXPECT_TRUE(is_tuned({.sm_limit = 200}));
  EXPECT_FALSE(is_tuned({}, 1153));
  EXPECT_FALSE(is_tuned({.sm_limit = 130}));
  EXPECT_FALSE(is_tuned({.swizzle = 2}));
  EXPECT_FALSE(is_tuned({.batch_invariant = true}));
  EXPECT_FALSE(is_tuned({.constant_b = true}));
  driver->description.name = "NVIDIA H200";
  EXPECT_FALSE(is_tuned());
}

TEST_F(LoadedTuning, AnEntryIsForOneCountOfSms) {
  driver->description.sm_count = 140;
  load_tuning(GOLDEN_TUNING);
  EXPECT_FALSE(is_tuned({.sm_limit = 132}));
}

TEST_F(LoadedTuning, APlanStillRunsWithoutAWorkspace) {
  load_tuning(GOLDEN_TUNING);
  const TensorView a = tensor({1152, 8192});
  const TensorView b = tensor({4096, 8192}).transposed();
  const TensorView d = tensor({1152, 4096});
  const GemmPlan plan = plan_gemm(a, b, d);
  ASSERT_GT(plan.workspace_bytes(), 0);
  plan.run(a, b, d);
  EXPECT_THAT(driver->launches.at(0).kernel, testing::HasSubstr("256x128"));
}

}  // namespace
}  // namespace tilery
