#include "plan/portable_kernels.h"

#include <algorithm>
#include <array>

#include "core/text.h"
#include "plan/blackwell_route.h"

namespace tilery {
namespace {

using enum Consumers;
using enum Unasked;

constexpr auto usual_tiles = std::to_array<GemmTile>({
    {cooperative, 256, 128, as_given},
    {cooperative, 128, 128, as_given},
    {single, 64, 128, as_given},
    {single, 64, 64, as_given},
    {single, 64, 16, swapped},
});

constexpr auto tiles_for_decoding = std::to_array<GemmTile>({
    {cooperative, 128, 128, either},
    {cooperative, 128, 64, either},
    {cooperative, 128, 16, either},
});

constexpr auto tiles_for_sparse = std::to_array<GemmTile>({
    {cooperative, 256, 128, either},
    {cooperative, 256, 64, either},
    {cooperative, 128, 64, either},
    {cooperative, 128, 16, either},
});

/// For split inputs, and for the CUDA cores.
constexpr auto tiles_for_floats = std::to_array<GemmTile>({
    {cooperative, 128, 64, as_given},
    {single, 64, 64, as_given},
});

constexpr auto tiles_for_doubles = std::to_array<GemmTile>({
    {cooperative, 128, 128, as_given},
    {cooperative, 128, 64, as_given},
    {single, 64, 64, as_given},
    {single, 64, 16, either},
});

constexpr auto usual_group_tiles = std::to_array<GroupTile>({
    {{single, 64, 128}, false, 64},
    {{cooperative, 128, 128}, false},
});

constexpr auto group_tiles_for_decoding = std::to_array<GroupTile>({
    {{cooperative, 128, 16}, true, 12},
    {{cooperative, 128, 64}, true, 96},
    {{cooperative, 128, 128}, true},
});

constexpr auto group_tiles_for_floats = std::to_array<GroupTile>({
    {{single, 64, 64}, false, 64},
    {{cooperative, 128, 64}, false},
});

/// Said to one who asked for something else.
std::string what_it_takes(int target) {
  if (target >= 80) return "A sparse input may be bf16, fp16 or int8 there.";
  return concat("It takes dense ", target >= 75 ? "fp16, FP8 and int8" : "fp16 and FP8",
                ", narrow weights such as int4 and int8 beside fp16, fp64, and the `precision` fp32.");
}

}  // namespace

GemmProblem on_gpu(GemmProblem problem, const GemmChoices& choices, const GpuDescription& gpu) {
  refuse_foreign_choices(choices, gpu);
  if (!problem.is_blackwell()) refuse_blackwell_choices(choices, gpu);
  if (!gpu.is_hopper() && std::ranges::count(sm90_kernel_names, choices.kernel.value_or("")) > 0) {
    refuse("gemm: `kernel` is ", choices.kernel.value_or(""), ", but the ", gpu.name, " is sm_", gpu.capability,
           ", and runs only ", portable_kernel_name,
           gpu.is_gated() ? concat(", ", alternatives(own_kernel_names(gpu))) : "", ". Leave it unset.");
  }
  if (problem.input == fp64 && std::ranges::count(sm90_kernel_names, choices.kernel.value_or("")) > 0) {
    refuse("gemm: `kernel` is ", choices.kernel.value_or(""), ", but only ", portable_kernel_name,
           " takes fp64 inputs. Leave it unset.");
  }
  const bool is_portable = choices.kernel == portable_kernel_name || problem.input == fp64;
  problem.target = is_portable ? std::min(gpu.target(), newest_portable_target) : gpu.target();
  if (problem.is_portable() && must_turn_b(problem.sparse == Side::a, problem.activation, problem.b_k_major)) {
    problem.b_k_major = true;
    problem.b_alignment_bytes = 0;
  }
  return problem;
}

std::span<const GemmTile> portable_tiles(const GemmProblem& problem) {
  if (problem.weight.present()) return tiles_for_decoding;
  if (problem.sparse != Side::neither) return tiles_for_sparse;
  if (problem.input == fp64) return tiles_for_doubles;
  if (problem.precision != Precision::tf32) return tiles_for_floats;
  // The greatest fits a Volta's shared memory, but its next step would not fit the registers.
  return std::span(usual_tiles).subspan(problem.target < 75 ? 1 : 0);
}

std::span<const GroupTile> portable_group_tiles(const GemmConfig& config) {
  if (config.decodes()) return group_tiles_for_decoding;
  return config.precision != Precision::tf32 || config.input == fp64 ? group_tiles_for_floats : usual_group_tiles;
}

bool is_portable_kernel(const GemmConfig& c, bool swapped) {
  const bool fits_bias = !swapped || c.rows_per_group() <= 2 * c.mma_m;  // By rows, a lane loads one.
  // With more sums, two sets of fragments fit only if a warp's share is square, and they need no converting
  // or scales.
  const bool is_lean = c.sparse ? !c.promotes : c.groups_across() > 1 && size_bytes(c.input) == 2;
  return fits_bias && (c.accumulators() <= 64 || is_lean) && (!is_fp8(c.output) || c.tile_n == 128);
}

bool can_compute(const GemmProblem& problem) {
  if (problem.sparse != Side::neither) return problem.target >= (is_fp8(problem.input) ? 89 : 80);
  if (problem.input == DType::int8) return problem.target >= 75;
  return problem.target >= 80 ||
         (problem.input != bf16 && (problem.input != fp32 || problem.precision == Precision::fp32));
}

void check_portable(const GemmProblem& problem, const GemmChoices& choices, const GpuDescription& gpu) {
  if (!can_compute(problem)) {
    refuse("gemm: the ", gpu.name, " is sm_", gpu.capability, ", and cannot multiply ",
           problem.sparse != Side::neither ? "sparse " : "",
           problem.input == fp32 ? concat("with the `precision` ", problem.precision) : concat(problem.input),
           problem.preparation.gathers.value_or(bf16) != bf16 ? ", to which two narrow inputs are decoded" : "", ". ",
           what_it_takes(problem.target));
  }
  const auto require = [](bool holds, const auto&... choice) {
    if (!holds) refuse("gemm: ", choice..., ", but the portable kernel has no TMA and no clusters. Leave it unset.");
  };
  const ClusterShape cluster = choices.cluster.value_or(ClusterShape{});
  require(cluster == ClusterShape{}, "`cluster` is ", cluster);
  require(choices.loader != Loader::tma, "`loader` is tma");
  require(choices.reduction != Reduction::cluster, "`reduction` is cluster");
}

}  // namespace tilery
