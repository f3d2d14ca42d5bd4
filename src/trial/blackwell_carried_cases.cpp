// Carries the cases of a Hopper over to the tcgen05 kernels or those of sm_120. docs/selftest.md states the rules.
#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "gemm/sm100_layout.h"
#include "plan/gemm_planner.h"
#include "trial/case_problem.h"
#include "trial/sm100_cases.h"

namespace tilery {
namespace {

constexpr std::string_view large_prefix = "large/";

/// In these groups a case names a tile so that the kernels are few, and is about its operands or its schedule.
constexpr auto retiled_groups =
    std::to_array<std::string_view>({"fp8/", "int8/", "mixed/", "gated/", "fp32/", "sparse/", "complex/"});

bool is_left_to_planner(const GemmChoices& c) {
  return !c.kernel && !c.tile && !c.cluster && !c.stages && !c.loader && c.reduction != Reduction::cluster;
}

bool is_planned_on_them(const GemmCase& test, const GpuDescription& gpu) {
  const GemmProblem problem = case_problem(test, gpu).problem;
  if (problem.is_sm120()) return true;
  // For fp32, the planner also weighs the CUDA cores.
  return problem.is_tcgen05() && (problem.input != fp32 || plan_kernel(problem, test.choices, gpu).config.is_tcgen05());
}

bool may_be_retiled(const GemmCase& test) {
  const std::string_view name = test.name;
  const GemmChoices& c = test.choices;
  // Only the cover of the kernels that decode has every kind of weight.
  if (name.find("variant/") != std::string_view::npos && !name.starts_with("mixed/")) return false;
  return c.tile && c.cluster.value_or(ClusterShape{}) == ClusterShape{} && c.reduction != Reduction::cluster &&
         std::ranges::any_of(retiled_groups, [&](std::string_view group) { return name.starts_with(group); });
}

/// Gives it the nearest tile, with a pair for the widest. False if these kernels do not take its operands.
bool retile(GemmCase& test, const GpuDescription& gpu) {
  GemmChoices& choices = test.choices;
  GemmCase bare = test;
  bare.choices = {.swap_operands = choices.swap_operands, .precision = choices.precision};
  const GemmProblem problem = case_problem(bare, gpu).problem;
  if (!problem.is_tcgen05()) return false;

  const bool has_weight_as_b = problem.in_records() == Side::b;
  const bool swaps = choices.swap_operands.value_or(has_weight_as_b);
  const TileShape given = choices.tile.value_or(TileShape{});
  const int columns = std::clamp(swaps ? given.m : given.n, problem.blackwell.scale_block > 0 ? 64 : 16,
                                 Sm100Layout::widest_in_registers);
  const int ctas = columns == Sm100Layout::widest_in_registers ? 2 : 1;
  choices.kernel = sm100_kernel_names[ctas - 1];
  choices.swap_operands = swaps;
  choices.tile = swaps ? TileShape{columns, Sm100Layout::lanes} : TileShape{Sm100Layout::lanes, columns};
  choices.cluster = swaps ? ClusterShape{1, ctas} : ClusterShape{ctas, 1};
  if (choices.sm_limit) *choices.sm_limit *= ctas;
  return true;
}

}  // namespace

void add_carried_sm100_cases(CaseList& list, const GpuDescription& gpu, std::span<const GemmCase> hoppers) {
  GpuDescription proven = gpu;
  proven.is_proven = true;
  for (GemmCase test : hoppers) {
    const bool is_planned = is_left_to_planner(test.choices);
    if (gpu.is_sm120() && (!is_planned || test.name.starts_with(large_prefix))) continue;
    if (is_planned ? !is_planned_on_them(test, proven) : !may_be_retiled(test) || !retile(test, proven)) continue;
    std::string name = test.name;
    name.insert(name.starts_with(large_prefix) ? large_prefix.size() : 0, gpu.is_sm120() ? "sm120/planned/"
                                                                          : is_planned   ? "sm100/planned/"
                                                                                         : "sm100/retiled/");
    list.add(name, test, test.fill);
  }
}

}  // namespace tilery
