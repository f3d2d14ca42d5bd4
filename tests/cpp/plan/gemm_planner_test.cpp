#include "plan/gemm_planner.h"

#include <set>

#include "plan/sm90_kernels.h"
#include "recording_driver.h"
#include "refusal.h"

namespace tilery {
namespace {

constexpr GemmProblem square{.m = 4096, .n = 4096, .k = 4096};

TEST(Planner, GivesLargeProblemsTheLargestTileAndACluster) {
  const Sm90Plan plan = plan_sm90({.m = 16384, .n = 8192, .k = 8192}, {}, h100());
  EXPECT_EQ(plan.config.tile_m * plan.config.tile_n, 128 * 256);
  EXPECT_EQ(plan.cluster_ctas(), 2);
  EXPECT_EQ(plan.raster, Raster::along_m);
  EXPECT_EQ(plan.swizzle, 8);
}

TEST(Planner, PrefersOneLargeTileToTwoSmallOnes) {
  for (const std::int64_t n : {2048, 28672}) {
    EXPECT_EQ(plan_sm90({.m = 2048, .n = n, .k = 2048}, {}, h100()).config.tile_n, 256) << n;
  }
}

TEST(Planner, GivesSmallProblemsEnoughTilesToSpread) {
  const Sm90Plan plan = plan_sm90({.m = 512, .n = 512, .k = 4096}, {}, h100());
  EXPECT_EQ(plan.config.tile_m * plan.config.tile_n, 64 * 64);
}

TEST(Planner, FollowsEveryChoice) {
  const GemmChoices choices{.kernel = "sm90_pingpong",
                            .tile = TileShape{64, 192, 64},
                            .cluster = ClusterShape{2, 4},
                            .stages = 3,
                            .raster = Raster::along_m,
                            .swizzle = 2,
                            .sm_limit = 40};
  EXPECT_EQ(plan_sm90(square, choices, h100()).choices(), choices);
}

TEST(Planner, TakesAsManyStagesAsFit) {
  GpuDescription gpu = h100();
  for (const int bytes : {gpu.shared_bytes_per_cta, 140000}) {
    gpu.shared_bytes_per_cta = bytes;
    for (const Sm90Tile& tile : sm90_tiles) {
      const Sm90Plan plan = plan_sm90(
          square, {.kernel = std::string(kernel_name(tile.consumers)), .tile = TileShape{tile.m, tile.n}}, gpu);
      EXPECT_LE(plan.config.shared_bytes(plan.stages), bytes);
      EXPECT_GT(plan.config.shared_bytes(plan.stages + 1), bytes);
    }
  }
}

TEST(Planner, AllSizesShareAHandfulOfKernels) {
  std::set<std::string> kernels;
  for (const std::int64_t n : {256, 4096, 28672}) {
    for (std::int64_t m = 1; m < 100000; m += 1 + m / 50) {
      kernels.insert(sm90_gemm_source(plan_sm90({.m = m, .n = n, .k = 4096}, {}, h100()).config).name);
    }
  }
  EXPECT_LE(kernels.size(), 6);
}

TEST(Planner, RefusesImpossibleChoicesWithTheWayOut) {
  const std::pair<GemmChoices, std::string> cases[] = {
      {{.kernel = "sm80"}, "sm90_single, sm90_cooperative or sm90_pingpong"},
      {{.tile = TileShape{100, 128}}, "`tile` is 100x128, but a Hopper kernel takes 128x256, "},
      {{.tile = TileShape{256, 256}}, "`tile` is 256x256"},
      {{.tile = TileShape{128, 128, 32}}, "each with a K of 64"},
      {{.kernel = "sm90_pingpong", .tile = TileShape{128, 256}}, "sm90_pingpong takes 128x128, "},
      {{.cluster = ClusterShape{3, 1}}, "`cluster` is 3x1"},
      {{.cluster = ClusterShape{4, 4}}, "product is at most 8"},
      {{.cluster = ClusterShape{0, 1}}, "`cluster` is 0x1"},
      {{.tile = TileShape{128, 256}, .stages = 5}, "from 2 to 4"},
      {{.stages = 1}, "`stages` is 1"},
      {{.raster = Raster{7}}, "`raster` is 7"},
      {{.swizzle = 3}, "1, 2, 4 or 8"},
      {{.sm_limit = 0}, "`sm_limit` is 0"},
      {{.cluster = ClusterShape{2, 2}, .sm_limit = 3}, "at least 4"},
  };
  for (const auto& [choices, message] : cases)
    EXPECT_THAT([&] { plan_sm90(square, choices, h100()); }, is_refused_with(message));
}

TEST(Planner, NamesAGpuThatItHasNoKernelFor) {
  EXPECT_THAT([] { plan_sm90(square, {}, {.name = "A100", .capability = 80}); },
              testing::ThrowsMessage<Unavailable>(testing::HasSubstr("the A100 is sm_80")));
}

}  // namespace
}  // namespace tilery
