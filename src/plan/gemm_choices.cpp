#include "plan/gemm_choices.h"

#include <algorithm>
#include <bit>
#include <string>
#include <vector>

#include "core/text.h"
#include "plan/portable_kernels.h"
#include "plan/sm100_kernels.h"
#include "plan/sm120_kernels.h"
#include "plan/sparse_kernels.h"

namespace tilery {
namespace {

bool power_of_two_up_to(int value, int limit) {
  return value > 0 && value <= limit && std::has_single_bit(unsigned(value));
}

TileShape shape_of(const GemmTile& tile, bool swapped) {
  return swapped ? TileShape{.m = tile.n, .n = tile.m} : TileShape{.m = tile.m, .n = tile.n};
}

void check_records(const GemmChoices& choices, const GemmProblem& problem) {
  const bool is_b = problem.in_records() == Side::b;
  const bool decodes = problem.weight.present();
  const auto require = [&](bool holds, const auto&... choice) {
    if (holds) return;
    refuse("gemm: ", choice..., " when the ", decodes ? concat(problem.weight_element, ' ') : "", "input `",
           is_b ? 'b' : 'a', "` is ", decodes ? "decoded" : "sparse", ". Leave it unset.");
  };
  const ClusterShape cluster = choices.cluster.value_or(ClusterShape{});
  require(choices.loader != Loader::cp_async, "`loader` must be tma");
  require(choices.swap_operands != !is_b, "`swap_operands` must be ", is_b ? "true" : "false");
  require((is_b ? cluster.m : cluster.n) == 1, "`cluster` is ", cluster, ", but must be 1 along ", is_b ? 'M' : 'N');
  const std::string_view kernel = kernel_name(Consumers::cooperative);
  if (!problem.is_portable() && !problem.is_blackwell())
    require(choices.kernel.value_or(std::string(kernel)) == kernel, "`kernel` must be ", kernel);
}

void check_gating(const GemmChoices& choices, const GemmProblem& problem) {
  const auto require = [&](bool holds, const auto&... choice) {
    if (!holds) refuse("gemm: ", choice..., ", but then a warp cannot apply ", problem.activation, ". Leave it unset.");
  };
  const bool halves = gates_by_halves(problem.activation);
  require(!choices.swap_operands.value_or(false) || problem.in_records() == Side::b, "`swap_operands` is true");
  require(choices.reduction != Reduction::separate, "`reduction` is separate");
  require(choices.loader != Loader::cp_async || !halves, "`loader` is cp_async");
  check_gates(problem);
}

void check_types(GemmChoices choices, const GemmProblem& problem) {
  // The portable kernel's takes all types, and `check_sm100` has the rules of tcgen05.
  if (problem.is_portable() || problem.is_tcgen05()) choices.loader.reset();
  if (problem.in_records() != Side::neither) check_records(choices, problem);
  if (problem.expanded != Side::neither && choices.loader == Loader::cp_async)
    refuse("gemm: `loader` is cp_async, which takes no complex inputs. Leave it unset.");
  if (is_gated(problem.activation)) check_gating(choices, problem);
  if (choices.loader == Loader::cp_async && size_bytes(problem.input) != 2)
    refuse("gemm: `loader` is cp_async, which takes only 16-bit inputs, not ", problem.input, ". Leave it unset.");
  if (!problem.has_narrow_result()) return;
  const std::string_view rule =
      problem.result_scale == fp32
          ? ", but one warp must hold 128 columns of an FP8 result. Leave it unset."
          : ", but one warp must hold the columns of the result that share a scale. Leave it unset.";
  if (choices.swap_operands.value_or(false)) refuse("gemm: `swap_operands` is true", rule);
  if (choices.reduction == Reduction::separate) refuse("gemm: `reduction` is separate", rule);
}

void check_tile(const GemmChoices& choices, const GemmProblem& problem, const GpuDescription& gpu) {
  const std::span names = own_kernel_names(gpu);
  if (choices.kernel && *choices.kernel != portable_kernel_name && std::ranges::count(names, *choices.kernel) == 0) {
    refuse("gemm: `kernel` is \"", *choices.kernel, "\", but must be ", portable_kernel_name, ", ", alternatives(names),
           ", or unset.");
  }
  if (!choices.tile && !choices.kernel) return;
  const GemmChoices any_tile{
      .kernel = choices.kernel, .swap_operands = choices.swap_operands, .fast_accumulate = choices.fast_accumulate};
  std::vector<TileShape> shapes;
  for (const bool swapped : {false, true}) {
    for (const GemmTile& tile : problem.tiles()) {
      if (admits(choices, problem, tile, swapped)) return;
      const TileShape shape = shape_of(tile, swapped);
      if (admits(any_tile, problem, tile, swapped) && std::ranges::find(shapes, shape) == shapes.end())
        shapes.push_back(shape);
    }
  }
  if (shapes.empty() && choices.swap_operands) {
    const auto suits_other_way = [&](const GemmTile& tile) {
      return admits({.kernel = choices.kernel, .fast_accumulate = choices.fast_accumulate}, problem, tile,
                    !*choices.swap_operands);
    };
    if (std::ranges::any_of(problem.tiles(), suits_other_way)) {
      refuse("gemm: `swap_operands` is ", std::boolalpha, *choices.swap_operands, ", but with these inputs no tile",
             choices.kernel ? " of " + *choices.kernel : "", " can follow it. Leave it unset.");
    }
  }
  if (shapes.empty() || !choices.tile) {
    refuse(
        "gemm: `kernel` is ", choices.kernel.value_or(""), ", which has no tile for ",
        problem.input == fp32 ? concat("the `precision` ", problem.precision) : concat("a result of ", problem.output),
        ". Leave it unset.");
  }
  refuse("gemm: `tile` is ", *choices.tile, ", but ",
         choices.kernel.value_or(problem.is_portable()  ? "the portable kernel"
                                 : problem.is_tcgen05() ? "a tcgen05 kernel"
                                 : problem.is_sm120()   ? "an sm_120 kernel"
                                                        : "a Hopper kernel"),
         is_fp8(problem.output)  ? " with an FP8 result"
         : problem.input == fp32 ? concat(" with the `precision` ", problem.precision)
         : choices.swap_operands ? " with this `swap_operands`"
                                 : "",
         " takes ", alternatives(shapes), ", each with a K of ", problem.step_k(), ". Pick one of those, ",
         problem.input == fp32 ? "name another `precision`, " : "", "or leave `tile` unset.");
}

void check_sides(std::string_view name, ClusterShape cluster, int most_ctas) {
  if (power_of_two_up_to(cluster.m, max_cluster_ctas) &&
      power_of_two_up_to(cluster.n, std::min(max_cluster_ctas, most_ctas / cluster.m)))
    return;
  refuse("gemm: `", name, "` is ", cluster, ", but its sides must be powers of two ",
         most_ctas > max_cluster_ctas ? concat("up to ", max_cluster_ctas, ' ') : "", "whose product is at most ",
         most_ctas, ". Try 2x1, or leave `", name, "` unset.");
}

void check_cluster(const GemmChoices& choices, const GemmProblem& problem, const GpuDescription& gpu) {
  const ClusterShape cluster = choices.cluster.value_or(ClusterShape{});
  const int most_ctas = problem.is_tcgen05() ? max_tcgen05_cluster_ctas : max_cluster_ctas;
  check_sides("cluster", cluster, most_ctas);
  if (choices.fallback_cluster) check_sides("fallback_cluster", *choices.fallback_cluster, most_ctas);
  const int ctas = cluster.m * cluster.n;
  if (choices.sm_limit && *choices.sm_limit < ctas) {
    refuse("gemm: `sm_limit` is ", *choices.sm_limit, ", but a ", cluster, " cluster needs at least ", ctas,
           ". Raise `sm_limit`, or leave it unset.");
  }
  if (gpu.sm_count < ctas) {
    refuse("gemm: `cluster` is ", cluster, ", but the ", gpu.name, " has only ", gpu.sm_count,
           " SMs. Use a smaller cluster.");
  }
  if (choices.loader == Loader::cp_async && ctas > 1 && !problem.is_tcgen05()) {
    refuse("gemm: `cluster` is ", cluster, ", but the cp_async `loader` cannot share its loads. Use 1x1, or tma.");
  }
}

template <class Enum>
void check_enum(std::string_view name, std::optional<Enum> value, Enum last) {
  if (!value || *value <= last) return;
  std::vector<Enum> valid;
  for (int i = 0; i <= static_cast<int>(last); ++i) valid.push_back(static_cast<Enum>(i));
  refuse("gemm: `", name, "` is ", *value, ", but must be ", alternatives(valid), ", or unset.");
}

void check_schedule(const GemmChoices& choices) {
  const std::optional<Schedule> schedule = chosen_schedule(choices);
  const auto check_belongs = [&](bool given, std::string_view what, Schedule owner) {
    if (given && schedule && *schedule != owner) {
      refuse("gemm: ", what, " belongs to the schedule ", owner, ", but the other choices ask for ", *schedule,
             ". Leave one of them unset.");
    }
  };
  check_belongs(choices.splits.has_value(), "`splits`", Schedule::split_k);
  check_belongs(choices.whole_waves.has_value(), "`whole_waves`", Schedule::stream_k);
  check_belongs(choices.reduction == Reduction::cluster, "the cluster `reduction`", Schedule::split_k);
  if (choices.reduction && schedule == Schedule::data_parallel) {
    refuse("gemm: `reduction` is ", *choices.reduction,
           ", but the data_parallel `schedule` has nothing to reduce. Leave one of them unset.");
  }
  if (choices.batch_invariant && (choices.reduction || schedule.value_or(Schedule{}) != Schedule::data_parallel)) {
    refuse(
        "gemm: `batch_invariant` keeps K in one piece, but `schedule`, `splits`, `whole_waves` or `reduction` asks to "
        "cut it. Leave those unset.");
  }
}

void check_room_for_layers(const GemmChoices& choices, const GemmProblem& problem, const GpuDescription& gpu) {
  if (choices.reduction != Reduction::cluster || choices.splits || problem.k_steps().grains() == 1) return;
  const ClusterShape cluster = choices.cluster.value_or(ClusterShape{});
  const int ctas = cluster.m * cluster.n;
  const int sms = std::min(choices.sm_limit.value_or(gpu.sm_count), gpu.sm_count);
  if (ctas == max_cluster_ctas) {
    refuse("gemm: `cluster` is ", cluster,
           ", which leaves no room for the parts of a cluster `reduction`. Use at most ", max_cluster_ctas / 2,
           " CTAs, or another reduction.");
  }
  if (sms < 2 * ctas) {
    refuse("gemm: `sm_limit` and the GPU allow ", sms, ", but a cluster `reduction` needs at least ", 2 * ctas,
           " SMs. Raise `sm_limit`, or use another reduction.");
  }
}

}  // namespace

void check_precision(const GemmChoices& choices, DType input) {
  check_enum("precision", choices.precision, Precision::fp32);
  if (choices.precision && input != fp32)
    refuse("gemm: `precision` is ", *choices.precision, ", but it applies only to fp32 inputs, not to ", input,
           ". Leave it unset.");
  if (!choices.promotion_interval) return;
  const int interval = *choices.promotion_interval;
  if (input != fp32 || bands(choices.precision.value_or(Precision::bf16x8)) == 0) {
    refuse("gemm: `promotion_interval` is ", interval,
           ", but it applies only to fp32 inputs with a `precision` of bf16x6, bf16x8 or bf16x9. Leave it unset.");
  }
  if (std::ranges::find(promotion_intervals, interval) == promotion_intervals.end())
    refuse("gemm: `promotion_interval` is ", interval, ", but must be ", alternatives(promotion_intervals),
           ", or unset.");
}

void check_gates(const GemmProblem& problem) {
  if (gates_by_halves(problem.activation) && problem.in_records() == Side::b && problem.n / 2 % WeightForm::rows != 0) {
    const bool decodes = problem.weight.present();
    refuse("gemm: `activation` is ", problem.activation, " and the ",
           decodes ? concat(problem.weight_element) : "sparse", " weight has ", problem.n / 2, " gates, but a GPU ",
           decodes ? "decodes" : "loads", " gates and ups in runs of ", WeightForm::rows,
           ". Pad both halves to a multiple of that, or ", decodes ? "dequantize the weight." : "use `to_dense`.");
  }
}

std::optional<Schedule> chosen_schedule(const GemmChoices& choices) {
  if (choices.schedule) return choices.schedule;
  if (choices.whole_waves) return Schedule::stream_k;
  if (choices.splits || choices.reduction == Reduction::cluster) return Schedule::split_k;
  return {};
}

bool admits(const GemmChoices& choices, const GemmProblem& problem, const GemmTile& tile, bool swapped) {
  if (choices.swap_operands.value_or(swapped) != swapped || (swapped && problem.has_narrow_result())) return false;
  if (problem.forced_swap().value_or(swapped) != swapped) return false;
  if (problem.sparse != Side::neither && !has_registers(problem.config(tile, swapped, choices.fast_accumulate)))
    return false;
  // A swap turns the order within each band, so it must not depend on M.
  const bool is_named = choices.tile || choices.swap_operands;
  if (swapped && choices.batch_invariant && bands(problem.precision) > 0 && !is_named) return false;
  if (is_gated(problem.activation) && !can_gate((swapped ? problem.swapped() : problem).config(tile, swapped, false)))
    return false;
  if (problem.is_blackwell()) {
    const GemmConfig config = (swapped ? problem.swapped() : problem).config(tile, swapped, false);
    if (config.is_sm120() ? !is_sm120_kernel(config) : !is_sm100_kernel(config)) return false;
  }
  if (problem.is_portable() ? !is_portable_kernel(problem.config(tile, swapped, choices.fast_accumulate), swapped)
                            : choices.kernel && *choices.kernel != kernel_name(tile))
    return false;
  const TileShape shape = shape_of(tile, swapped);
  return !choices.tile || (choices.tile->m == shape.m && choices.tile->n == shape.n &&
                           (choices.tile->k == 0 || choices.tile->k == problem.step_k()));
}

void check_choices(const GemmChoices& choices, const GemmProblem& problem, const GpuDescription& gpu) {
  check_enum("raster", choices.raster, Raster::along_n);
  check_enum("schedule", choices.schedule, Schedule::stream_k);
  check_enum("reduction", choices.reduction, Reduction::cluster);
  check_enum("loader", choices.loader, Loader::tma_b);
  if (problem.is_portable()) check_portable(problem, choices, gpu);
  if (problem.is_sm120()) check_sm120(problem, choices);
  check_types(choices, problem);
  check_tile(choices, problem, gpu);
  check_cluster(choices, problem, gpu);
  if (problem.is_tcgen05()) check_sm100(problem, choices);
  if (choices.swizzle && !power_of_two_up_to(*choices.swizzle, max_swizzle)) {
    refuse("gemm: `swizzle` is ", *choices.swizzle, ", but must be 1, 2, 4 or 8, or unset.");
  }
  check_schedule(choices);
  check_room_for_layers(choices, problem, gpu);
}

}  // namespace tilery
