#include "plan/gemm_choices.h"

#include <algorithm>
#include <bit>
#include <string>
#include <vector>

#include "core/text.h"

namespace tilery {
namespace {

bool power_of_two_up_to(int value, int limit) {
  return value > 0 && value <= limit && std::has_single_bit(unsigned(value));
}

TileShape shape_of(const Sm90Tile& tile, bool swapped) {
  return swapped ? TileShape{.m = tile.n, .n = tile.m} : TileShape{.m = tile.m, .n = tile.n};
}

void check_tile(const GemmChoices& choices) {
  if (choices.kernel && std::ranges::find(sm90_kernel_names, *choices.kernel) == sm90_kernel_names.end()) {
    refuse("gemm: `kernel` is \"", *choices.kernel, "\", but must be ", alternatives(sm90_kernel_names), ", or unset.");
  }
  if (!choices.tile) return;
  const GemmChoices any_tile{.kernel = choices.kernel, .swap_operands = choices.swap_operands};
  std::vector<TileShape> shapes;
  for (const bool swapped : {false, true}) {
    for (const Sm90Tile& tile : sm90_tiles) {
      if (admits(choices, tile, swapped)) return;
      const TileShape shape = shape_of(tile, swapped);
      if (admits(any_tile, tile, swapped) && std::ranges::find(shapes, shape) == shapes.end()) shapes.push_back(shape);
    }
  }
  refuse("gemm: `tile` is ", *choices.tile, ", but ", choices.kernel.value_or("a Hopper kernel"),
         choices.swap_operands ? " with this `swap_operands`" : "", " takes ", alternatives(shapes),
         ", each with a K of ", Sm90Config::tile_k, ". Pick one of those, or leave `tile` unset.");
}

void check_cluster(const GemmChoices& choices, const GpuDescription& gpu) {
  const ClusterShape cluster = choices.cluster.value_or(ClusterShape{});
  if (!power_of_two_up_to(cluster.m, max_cluster_ctas) ||
      !power_of_two_up_to(cluster.n, max_cluster_ctas / cluster.m)) {
    refuse("gemm: `cluster` is ", cluster, ", but its sides must be powers of two whose product is at most ",
           max_cluster_ctas, ". Try 2x1, or leave `cluster` unset.");
  }
  const int ctas = cluster.m * cluster.n;
  if (choices.sm_limit && *choices.sm_limit < ctas) {
    refuse("gemm: `sm_limit` is ", *choices.sm_limit, ", but a ", cluster, " cluster needs at least ", ctas,
           ". Raise `sm_limit`, or leave it unset.");
  }
  if (gpu.sm_count < ctas) {
    refuse("gemm: `cluster` is ", cluster, ", but the ", gpu.name, " has only ", gpu.sm_count,
           " SMs. Use a smaller cluster.");
  }
  if (choices.loader == Loader::cp_async && ctas > 1) {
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

/// The range in a refusal is the tightest that the other choices imply, so that one more try is enough.
void check_splits(const GemmChoices& choices, const GemmProblem& problem, const GpuDescription& gpu) {
  const ClusterShape cluster = choices.cluster.value_or(ClusterShape{});
  const int ctas = cluster.m * cluster.n;
  const int sms = std::min(choices.sm_limit.value_or(gpu.sm_count), gpu.sm_count);
  const auto grains = static_cast<int>(problem.k_steps().grains());
  const bool in_cluster = choices.reduction == Reduction::cluster;
  const int layers = in_cluster ? std::min(max_cluster_ctas, sms) / ctas : grains;
  if (!choices.splits) {
    if (layers > 1 || grains == 1) return;
    if (ctas == max_cluster_ctas) {
      refuse("gemm: `cluster` is ", cluster,
             ", which leaves no room for the parts of a cluster `reduction`. Use at most ", max_cluster_ctas / 2,
             " CTAs, or another reduction.");
    }
    refuse("gemm: `sm_limit` and the GPU allow ", sms, ", but a cluster `reduction` needs at least ", 2 * ctas,
           " SMs. Raise `sm_limit`, or use another reduction.");
  }

  const int with_room =
      choices.tile
          ? static_cast<int>(max_partial_sum_bytes / (sizeof(float) * choices.tile->m * choices.tile->n * ctas))
          : grains;
  const int most = std::min({grains, layers, with_room});
  if (*choices.splits >= 1 && *choices.splits <= most) return;
  std::string rule = concat("partial sums may take only ", Bytes{max_partial_sum_bytes});
  if (most == layers) rule = "the parts of a cluster `reduction` must fit into one cluster";
  if (most == grains) rule = concat("a K of ", problem.k, " is taken ", Sm90Config::tile_k, " at a time");
  refuse("gemm: `splits` is ", *choices.splits, ", but ", rule, ". Pick from 1 to ", most,
         ", or leave `splits` unset.");
}

}  // namespace

std::optional<Schedule> chosen_schedule(const GemmChoices& choices) {
  if (choices.schedule) return choices.schedule;
  if (choices.whole_waves) return Schedule::stream_k;
  if (choices.splits || choices.reduction == Reduction::cluster) return Schedule::split_k;
  return {};
}

bool admits(const GemmChoices& choices, const Sm90Tile& tile, bool swapped) {
  if (choices.swap_operands.value_or(swapped) != swapped) return false;
  if (choices.kernel && *choices.kernel != kernel_name(tile.consumers)) return false;
  const TileShape shape = shape_of(tile, swapped);
  return !choices.tile || (choices.tile->m == shape.m && choices.tile->n == shape.n &&
                           (choices.tile->k == 0 || choices.tile->k == Sm90Config::tile_k));
}

void check_choices(const GemmChoices& choices, const GemmProblem& problem, const GpuDescription& gpu) {
  check_enum("raster", choices.raster, Raster::along_n);
  check_enum("schedule", choices.schedule, Schedule::stream_k);
  check_enum("reduction", choices.reduction, Reduction::cluster);
  check_enum("loader", choices.loader, Loader::cp_async);
  check_tile(choices);
  check_cluster(choices, gpu);
  if (choices.swizzle && !power_of_two_up_to(*choices.swizzle, max_swizzle)) {
    refuse("gemm: `swizzle` is ", *choices.swizzle, ", but must be 1, 2, 4 or 8, or unset.");
  }
  check_schedule(choices);
  check_splits(choices, problem, gpu);
}

}  // namespace tilery
