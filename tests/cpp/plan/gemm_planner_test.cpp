#include "plan/gemm_planner.h"

#include <gmock/gmock.h>

#include <set>

#include "plan/gemm_kernels.h"
#include "recording_driver.h"
#include "tilery/error.h"

namespace tilery {
namespace {

constexpr GemmProblem square{.m = 4096, .n = 4096, .k = 4096};

TEST(Planner, RunsWideBandsAlongTheLongerSide) {
  const KernelPlan plan =
      plan_kernel({.m = 16384, .n = 8192, .k = 8192}, {.tile = {{128, 256}}, .cluster = {{2, 1}}}, h100());
  EXPECT_EQ(plan.raster, Raster::along_m);
  EXPECT_EQ(plan.swizzle, 8);
}

TEST(Planner, WeighsItsBestPlanInBothRasters) {
  const std::vector<KernelPlan> plans = list_candidates({.m = 16384, .n = 8192, .k = 8192}, {}, h100()).plans;
  const auto turned = std::ranges::find(plans, Raster::along_n, [](const KernelPlan& p) { return p.choices().raster; });
  ASSERT_NE(turned, plans.end());
  GemmChoices expected = plans[0].choices();
  expected.raster = Raster::along_n;
  expected.swizzle = turned->swizzle;
  EXPECT_EQ(turned->choices(), expected);
  EXPECT_GT(turned->cost.dram_us, plans[0].cost.dram_us);
}

TEST(Planner, CountsOnTheGpusOwnBandwidth) {
  const auto memory_us = [](double factor) {
    GpuDescription gpu = h100();
    gpu.memory_bytes_per_s *= factor;
    const GemmCost cost =
        plan_kernel({.m = 16, .n = 32768, .k = 8192}, {.tile = {{64, 64}}, .cluster = {{1, 1}}}, gpu).cost;
    return cost.dram_us / cost.correction;
  };
  EXPECT_NEAR(memory_us(1) / memory_us(1.43), 1.43, 0.01);
}

TEST(Planner, SpreadsSmallProblemsOverTheGpu) {
  const KernelPlan plan = plan_kernel({.m = 512, .n = 512, .k = 4096}, {}, h100());
  EXPECT_GE(plan.partition().workers * plan.cluster_ctas(), 64);
}

TEST(Planner, CutsAVeryDeepK) {
  EXPECT_GT(plan_kernel({.m = 256, .n = 256, .k = 65536}, {}, h100()).partition().shares_per_group, 1);
}

TEST(Planner, FollowsEveryChoice) {
  const GemmChoices choices{.kernel = "sm90_pingpong",
                            .tile = TileShape{64, 192, 64},
                            .cluster = ClusterShape{2, 4},
                            .stages = 3,
                            .raster = Raster::along_m,
                            .swizzle = 2,
                            .sm_limit = 40,
                            .schedule = Schedule::split_k,
                            .splits = 3,
                            .reduction = Reduction::separate,
                            .swap_operands = false,
                            .loader = Loader::tma,
                            .constant_b = true};
  EXPECT_EQ(plan_kernel(square, choices, h100()).choices(), choices);
}

TEST(Planner, GivesUpAStageOfADeepRingForAnInbox) {
  const auto stages_and_inbox = [](TileShape tile, std::optional<int> stages) {
    const KernelPlan plan =
        plan_kernel({.m = 128, .n = 256, .k = 4096},
                    {.tile = tile, .stages = stages, .splits = 2, .reduction = Reduction::cluster}, h100());
    return std::pair(plan.stages, plan.inbox_beside_ring);
  };
  EXPECT_EQ(stages_and_inbox({16, 64}, {}), std::pair(16, true));
  EXPECT_EQ(stages_and_inbox({64, 96}, {}), std::pair(9, true));
  EXPECT_EQ(stages_and_inbox({64, 96}, 10), std::pair(10, false));
  EXPECT_EQ(stages_and_inbox({128, 160}, {}), std::pair(5, false));
}

TEST(Planner, TakesAsManyStagesAsFit) {
  GpuDescription gpu = h100();
  for (const int bytes : {gpu.shared_bytes_per_cta, 140000}) {
    gpu.shared_bytes_per_cta = bytes;
    for (const GemmTile& tile : sm90_tiles) {
      const KernelPlan plan = plan_kernel(
          square, {.kernel = std::string(kernel_name(tile.consumers)), .tile = TileShape{tile.m, tile.n}}, gpu);
      EXPECT_LE(plan.config.shared_bytes(plan.stages), bytes);
      EXPECT_TRUE(plan.stages == GemmConfig::max_stages || plan.config.shared_bytes(plan.stages + 1) > bytes);
    }
  }
}

TEST(Planner, AllSizesShareAHandfulOfKernels) {
  std::set<std::string> kernels;
  for (const std::int64_t n : {256, 4096, 28672}) {
    for (std::int64_t m = 1; m < 100000; m += 1 + m / 50) {
      kernels.insert(gemm_source(plan_kernel({.m = m, .n = n, .k = 4096}, {}, h100()).config).name);
    }
  }
  EXPECT_LE(kernels.size(), 12);
}

TEST(Planner, PromotesEightBitSumsWhereScalesOrPrecisionNeedIt) {
  using enum ScaleKind;
  struct Case {
    DType input;
    ScaleKind a_scales;
    ScaleKind b_scales;
    std::int64_t k;
    bool fast_accumulate;
    bool swapped;
    Scales scales;
    bool promotes;
  };
  const Case cases[] = {
      {DType::e4m3, tensor, rows, 4096, false, false, Scales::at_end, true},
      {DType::e4m3, tensor, rows, 4096, true, false, Scales::at_end, false},
      {DType::e4m3, row_blocks, blocks, 4096, true, false, Scales::wide_blocks, true},
      {DType::e4m3, row_blocks, blocks, 4096, false, true, Scales::every_column, true},
      {DType::e5m2, row_blocks, row_blocks, 4096, false, false, Scales::every_column, true},
      {DType::int8, rows, rows, 131071, false, false, Scales::at_end, false},
      {DType::int8, rows, rows, 131072, false, false, Scales::every_column, true},  // An int32 could overflow.
  };
  for (const Case& c : cases) {
    const GemmProblem problem{
        .m = 256, .n = 256, .k = c.k, .input = c.input, .a_scales = c.a_scales, .b_scales = c.b_scales};
    const GemmConfig config =
        plan_kernel(problem, {.swap_operands = c.swapped, .fast_accumulate = c.fast_accumulate}, h100()).config;
    EXPECT_EQ(std::pair(config.scales, config.promotes), std::pair(c.scales, c.promotes)) << "case " << &c - cases;
  }
}

TEST(Planner, NamesAGpuThatItHasNoKernelFor) {
  EXPECT_THAT([] { plan_kernel(square, {}, {.name = "P100", .capability = 60}); },
              testing::ThrowsMessage<Unavailable>(testing::HasSubstr("the P100 is sm_60")));
}

}  // namespace
}  // namespace tilery
