#include "plan/gemm_choices.h"

#include <gmock/gmock.h>

#include <regex>
#include <string>
#include <vector>

#include "core/text.h"
#include "plan/gemm_planner.h"
#include "recording_driver.h"
#include "tilery/error.h"

namespace tilery {
namespace {

constexpr GemmProblem square{.m = 4096, .n = 4096, .k = 4096};
constexpr GemmProblem deep{.m = 256, .n = 256, .k = 65536};
constexpr GemmProblem from_fp8{.m = 256, .n = 256, .k = 1000, .input = DType::e4m3};
constexpr GemmProblem to_fp8{.m = 256, .n = 256, .k = 4096, .output = DType::e4m3};
constexpr TileShape largest{128, 256};

/// Empty if the choices are accepted.
std::string refusal(const GemmProblem& problem, const GemmChoices& choices, const GpuDescription& gpu = h100()) {
  try {
    plan_kernel(problem, choices, gpu);
    return "";
  } catch (const InvalidArgument& error) {
    return error.what();
  }
}

TEST(Choices, ARefusalNamesTheArgumentAndTheWayOut) {
  struct Case {
    GemmChoices wrong;
    std::string message;  // A regular expression.
    std::vector<GemmChoices> ways_out;
    GemmProblem problem = square;
  };
  using enum Schedule;
  using enum Reduction;
  const std::vector<Case> cases{
      {{.kernel = "sm80"},
       "`kernel`.*sm90_single, sm90_cooperative or sm90_pingpong",
       {{.kernel = "sm90_single"}, {.kernel = "sm90_pingpong"}}},
      {{.tile = {{100, 128}}}, "`tile` is 100x128, but a Hopper kernel takes .*128x256", {{.tile = largest}}},
      {{.tile = {{256, 256}}}, "`tile` is 256x256", {}},
      {{.tile = {{128, 128, 32}}}, "`tile`.*each with a K of 64", {{.tile = {{128, 128, 64}}}}},
      {{.kernel = "sm90_pingpong", .tile = largest},
       "`tile`.*sm90_pingpong takes 128x128, ",
       {{.kernel = "sm90_pingpong", .tile = {{128, 128}}}}},
      {{.tile = {{16, 64}}, .swap_operands = false},
       "`tile` is 16x64.*`swap_operands` takes .*64x16",
       {{.tile = {{64, 16}}, .swap_operands = false}, {.tile = {{16, 64}}}}},
      {{.cluster = {{3, 1}}}, "`cluster` is 3x1.*Try 2x1", {{.cluster = {{2, 1}}}}},
      {{.cluster = {{0, 1}}}, "`cluster` is 0x1", {{.cluster = {{1, 1}}}}},
      {{.cluster = {{4, 4}}}, "`cluster`.*product is at most 8", {{.cluster = {{8, 1}}}, {.cluster = {{1, 8}}}}},
      {{.cluster = {{2, 1}}, .loader = Loader::cp_async},
       "`cluster` is 2x1.*`loader`.*Use 1x1, or tma",
       {{.cluster = {{1, 1}}, .loader = Loader::cp_async}, {.cluster = {{2, 1}}, .loader = Loader::tma}}},
      {{.tile = {{64, 16}}, .cluster = {{4, 1}}},
       "`cluster` has 4 CTAs.*multiple of 8",
       {{.tile = {{64, 16}}, .cluster = {{2, 1}}}}},
      {{.raster = Raster{7}},
       "`raster` is 7.*along_m or along_n",
       {{.raster = Raster::along_m}, {.raster = Raster::along_n}}},
      {{.schedule = Schedule{3}},
       "`schedule` is 3.*data_parallel, split_k or stream_k",
       {{.schedule = data_parallel}, {.schedule = split_k}, {.schedule = stream_k}}},
      {{.reduction = Reduction{4}},
       "`reduction` is 4.*ordered, unordered, separate or cluster",
       {{.reduction = ordered}, {.reduction = unordered}, {.reduction = separate}, {.reduction = cluster}}},
      {{.loader = Loader{4}},
       "`loader` is 4.*tma, cp_async, tma_a or tma_b",
       {{.loader = Loader::tma}, {.loader = Loader::cp_async}}},
      {{.swizzle = 3}, "`swizzle` is 3.*1, 2, 4 or 8", {{.swizzle = 1}, {.swizzle = 8}}},
      {{.sm_limit = 0}, "`sm_limit` is 0.*at least 1", {{.sm_limit = 1}}},
      {{.cluster = {{2, 2}}, .sm_limit = 3}, "`sm_limit` is 3.*at least 4", {{.cluster = {{2, 2}}, .sm_limit = 4}}},
      {{.schedule = stream_k, .splits = 2},
       "`splits` belongs to the schedule split_k",
       {{.schedule = split_k, .splits = 2}}},
      {{.splits = 2, .whole_waves = 0},
       "`splits` belongs to the schedule split_k",
       {{.splits = 2}, {.whole_waves = 0}}},
      {{.schedule = split_k, .whole_waves = 1},
       "`whole_waves` belongs to the schedule stream_k",
       {{.schedule = stream_k, .whole_waves = 1}}},
      {{.schedule = stream_k, .reduction = cluster},
       "`reduction` belongs to the schedule split_k",
       {{.schedule = split_k, .reduction = cluster}}},
      {{.schedule = data_parallel, .reduction = ordered},
       "`reduction` is ordered.*`schedule` has nothing to reduce",
       {}},
      {{.splits = 2, .batch_invariant = true},
       "`batch_invariant`.*`splits`",
       {{.schedule = data_parallel, .batch_invariant = true}}},
      {{.reduction = ordered, .batch_invariant = true}, "`batch_invariant`.*`reduction`", {}},
      {{.whole_waves = 0, .batch_invariant = true}, "`batch_invariant`.*`whole_waves`", {}},
      {{.cluster = {{4, 2}}, .reduction = cluster},
       "`cluster` is 4x2.*`reduction`.*at most 4",
       {{.cluster = {{2, 2}}, .reduction = cluster}}},
      {{.sm_limit = 1, .reduction = cluster},
       "`sm_limit`.*`reduction` needs at least 2",
       {{.sm_limit = 2, .reduction = cluster}},
       {.m = 64, .n = 64, .k = 4096}},
      {{.tile = largest, .cluster = {{1, 1}}, .sm_limit = 7, .splits = 4, .reduction = cluster},
       "`reduction` in 4.* 8 parts.*`sm_limit`",
       {{.tile = largest, .sm_limit = 8, .splits = 4, .reduction = cluster}},
       deep},
      {{.tile = largest, .cluster = {{1, 1}}, .stages = 2, .splits = 8, .reduction = cluster},
       "`splits` is 8.*needs the memory of 3 `stages`.*from 1 to 4",
       {{.tile = largest, .stages = 3, .splits = 8, .reduction = cluster}}},
      {{.whole_waves = 0},
       "steps, but takes at most.*Raise `whole_waves`",
       {{.schedule = stream_k}},
       {.m = 1 << 20, .n = 1 << 20, .k = 1 << 20}},
      {{.sm_limit = 132},
       "tiles, but a launch takes at most.*Split the batch",
       {},
       {.batch = 1 << 30, .m = 4096, .n = 4096, .k = 8}},
      {{.tile = {{128, 160}}}, "`tile` is 128x160.*128x192.*each with a K of 128", {{.tile = {{128, 192}}}}, from_fp8},
      {{.loader = Loader::cp_async}, "`loader` is cp_async.*not e4m3", {{.loader = Loader::tma}}, from_fp8},
      {{.tile = {{128, 192}}},
       "`tile` is 128x192.*FP8 result takes 128x256, 128x128 or 64x128,",
       {{.tile = largest}},
       to_fp8},
      {{.kernel = "sm90_single"}, "`kernel`.*no tile for a result of e4m3", {{.kernel = "sm90_pingpong"}}, to_fp8},
      {{.swap_operands = true}, "`swap_operands`.*FP8 result", {{.swap_operands = false}}, to_fp8},
      {{.tile = {{128, 128}}, .swap_operands = true},
       "`swap_operands` is true, but with these inputs no tile can",
       {{.tile = {{128, 128}}}},
       {.m = 256, .n = 256, .k = 256, .expanded = Side::b}},
      {{.reduction = separate}, "`reduction` is separate.*FP8 result", {{.reduction = ordered}}, to_fp8},
  };
  for (const Case& c : cases) {
    EXPECT_THAT(refusal(c.problem, c.wrong), testing::ContainsRegex("^gemm: .*" + c.message));
    for (const GemmChoices& right : c.ways_out) EXPECT_EQ(refusal(c.problem, right), "") << c.message;
  }
}

TEST(Choices, ARangeInARefusalIsExactlyWhatIsAccepted) {
  struct Case {
    std::string name;
    std::optional<int> GemmChoices::* field;
    int wrong;
    GemmChoices others;
    GemmProblem problem = square;
  };
  constexpr auto stages = &GemmChoices::stages;
  constexpr auto splits = &GemmChoices::splits;
  constexpr auto whole_waves = &GemmChoices::whole_waves;
  constexpr ClusterShape alone;
  const Case cases[] = {
      {"stages", stages, 1, {}},
      {"stages", stages, 5, {.tile = largest}},
      {"stages", stages, 99, {.kernel = "sm90_cooperative", .tile = {{128, 64}}}},
      {"stages", stages, 99, {.tile = {{128, 128}}}},
      {"splits", splits, 0, {}},
      {"splits", splits, 65, {}},
      {"splits", splits, 9, {}, from_fp8},
      {"splits", splits, 3, {}, {.m = 64, .n = 64, .k = 65}},
      {"splits", splits, 2, {}, {.m = 64, .n = 64}},
      {"splits", splits, 1000, {.tile = largest, .cluster = alone}, deep},
      {"splits", splits, 1000, {.tile = largest}, deep},
      {"splits", splits, 2000, {.tile = largest, .cluster = {{2, 2}}}, deep},
      {"splits", splits, 40000, {}, {.m = 64, .n = 64, .k = 1 << 21}},
      {"splits", splits, 9, {.sm_limit = 100, .reduction = Reduction::cluster}},
      {"splits", splits, 99, {.reduction = Reduction::cluster}},
      {"splits", splits, 9, {.cluster = alone, .reduction = Reduction::cluster}},
      {"splits", splits, 9, {.reduction = Reduction::cluster}},
      {"splits", splits, 9, {.cluster = {{2, 1}}, .reduction = Reduction::cluster}},
      {"whole_waves", whole_waves, -1, {.tile = largest, .cluster = alone}},
      {"whole_waves", whole_waves, 99, {.tile = largest, .cluster = {{2, 2}}, .sm_limit = 100}},
      {"whole_waves", whole_waves, 9999, {}},
  };
  const std::regex range("from ([0-9]+) to ([0-9]+)");
  for (const Case& c : cases) {
    const auto refusal_of = [&](int value) {
      GemmChoices choices = c.others;
      choices.*c.field = value;
      return refusal(c.problem, choices);
    };
    const std::string message = refusal_of(c.wrong);
    SCOPED_TRACE(concat("case ", &c - cases, ": ", message));
    EXPECT_THAT(message, testing::HasSubstr(concat('`', c.name, "` is ", c.wrong)));
    std::smatch ends;
    ASSERT_TRUE(std::regex_search(message, ends, range));
    const int least = std::stoi(ends[1]);
    const int most = std::stoi(ends[2]);
    EXPECT_EQ(refusal_of(least), "");
    EXPECT_EQ(refusal_of(most), "");
    EXPECT_NE(refusal_of(least - 1), "");
    EXPECT_NE(refusal_of(most + 1), "");
  }
}

TEST(Choices, AClusterMustFitIntoTheGpu) {
  GpuDescription gpu = h100();
  gpu.sm_count = 4;
  EXPECT_THAT(refusal(square, {.cluster = {{4, 2}}}, gpu), testing::ContainsRegex("`cluster` is 4x2.*only 4 SMs"));
  EXPECT_EQ(refusal(square, {.cluster = {{2, 2}}}, gpu), "");
}

}  // namespace
}  // namespace tilery
