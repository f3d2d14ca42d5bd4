#include "plan/gemm_planner.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <span>
#include <vector>

#include "core/text.h"
#include "plan/gemm_cost.h"
#include "plan/gemm_layout.h"
#include "plan/sm90_kernels.h"

namespace tilery {
namespace {

constexpr int min_stages = 2;  // A stage is released only after the next one's MMAs have started.
constexpr int max_cluster_ctas = 8;
constexpr int max_swizzle = 8;
constexpr auto automatic_clusters = std::to_array<ClusterShape>({{1, 1}, {2, 1}, {1, 2}});

bool power_of_two_up_to(int value, int limit) {
  return value > 0 && value <= limit && std::has_single_bit(unsigned(value));
}

bool allows_kernel(const GemmChoices& choices, const Sm90Tile& tile) {
  return !choices.kernel || *choices.kernel == kernel_name(tile.consumers);
}

bool allows(const GemmChoices& choices, const Sm90Tile& tile) {
  if (!choices.tile) return choices.kernel ? allows_kernel(choices, tile) : tile.automatic;
  return allows_kernel(choices, tile) && choices.tile->m == tile.m && choices.tile->n == tile.n &&
         (choices.tile->k == 0 || choices.tile->k == Sm90Config::tile_k);
}

[[noreturn]] void refuse_tile(const GemmChoices& choices) {
  std::vector<TileShape> tiles;
  for (const Sm90Tile& tile : sm90_tiles) {
    const TileShape shape{.m = tile.m, .n = tile.n};
    if (allows_kernel(choices, tile) && std::ranges::find(tiles, shape) == tiles.end()) tiles.push_back(shape);
  }
  refuse("gemm: `tile` is ", choices.tile.value_or(TileShape{}), ", but ", choices.kernel.value_or("a Hopper kernel"),
         " takes ", alternatives(tiles), ", each with a K of ", Sm90Config::tile_k,
         ". Pick one of those, or leave `tile` unset.");
}

void check_choices(const GemmChoices& choices) {
  if (choices.kernel && std::ranges::find(sm90_kernel_names, *choices.kernel) == sm90_kernel_names.end()) {
    refuse("gemm: `kernel` is \"", *choices.kernel, "\", but must be ", alternatives(sm90_kernel_names), ", or unset.");
  }
  if (choices.tile && std::ranges::none_of(sm90_tiles, [&](const Sm90Tile& tile) { return allows(choices, tile); })) {
    refuse_tile(choices);
  }
  const ClusterShape cluster = choices.cluster.value_or(ClusterShape{});
  if (!power_of_two_up_to(cluster.m, max_cluster_ctas) ||
      !power_of_two_up_to(cluster.n, max_cluster_ctas / cluster.m)) {
    refuse("gemm: `cluster` is ", cluster, ", but its sides must be powers of two whose product is at most ",
           max_cluster_ctas, ". Try 2x1, or leave `cluster` unset.");
  }
  if (choices.sm_limit && *choices.sm_limit < cluster.m * cluster.n) {
    refuse("gemm: `sm_limit` is ", *choices.sm_limit, ", but a ", cluster, " cluster needs at least ",
           cluster.m * cluster.n, ". Raise `sm_limit`, or leave it unset.");
  }
  if (choices.swizzle && !power_of_two_up_to(*choices.swizzle, max_swizzle)) {
    refuse("gemm: `swizzle` is ", *choices.swizzle, ", but must be 1, 2, 4 or 8, or unset.");
  }
  if (choices.raster && *choices.raster > Raster::along_n) {
    refuse("gemm: `raster` is ", *choices.raster, ", but must be along_m or along_n, or unset.");
  }
}

int stages_that_fit(const Sm90Config& config, const GpuDescription& gpu) {
  return std::min(Sm90Config::max_stages, (gpu.shared_bytes_per_cta - config.shared_bytes(0)) / config.stage_bytes());
}

/// Bands run along the longer side, so that the operand which is read again for each band is read few times. They are
/// as wide as makes the blocks in flight touch the fewest rows and columns.
void choose_order(Sm90Plan& plan, const GemmProblem& problem, const GemmChoices& choices) {
  plan.raster = choices.raster.value_or(problem.m > problem.n ? Raster::along_m : Raster::along_n);
  int across = plan.config.tile_m * plan.cluster.m;
  int along = plan.config.tile_n * plan.cluster.n;
  if (plan.raster == Raster::along_m) std::swap(across, along);
  const int in_flight = plan.sm_limit / plan.cluster_ctas();
  int width = 1;
  while (width < max_swizzle && 2 * width * width * across < in_flight * along) width *= 2;
  plan.swizzle = choices.swizzle.value_or(width);
}

}  // namespace

GemmChoices Sm90Plan::choices() const {
  return {.kernel = std::string(kernel_name(config.consumers)),
          .tile = TileShape{.m = config.tile_m, .n = config.tile_n, .k = Sm90Config::tile_k},
          .cluster = cluster,
          .stages = stages,
          .raster = raster,
          .swizzle = swizzle,
          .sm_limit = sm_limit};
}

Sm90Plan plan_sm90(const GemmProblem& problem, const GemmChoices& choices, const GpuDescription& gpu) {
  if (gpu.capability != 90) {
    throw Unavailable(concat("gemm: the ", gpu.name, " is sm_", gpu.capability,
                             ", but there are kernels only for sm_90 (H100, H200). Use such a GPU, or CPU tensors."));
  }
  check_choices(choices);
  const int sm_limit = std::min(choices.sm_limit.value_or(gpu.sm_count), gpu.sm_count);
  const auto clusters =
      choices.cluster ? std::span(&*choices.cluster, 1) : std::span<const ClusterShape>(automatic_clusters);

  Sm90Plan best;
  double best_cycles = std::numeric_limits<double>::infinity();
  int most_stages = 0;
  for (const Sm90Tile& tile : sm90_tiles) {
    if (!allows(choices, tile)) continue;
    const Sm90Config config{.consumers = tile.consumers,
                            .tile_m = tile.m,
                            .tile_n = tile.n,
                            .input = problem.input,
                            .output = problem.output,
                            .a_k_major = problem.a_k_major,
                            .b_k_major = problem.b_k_major,
                            .activation = problem.activation};
    const int fitting = stages_that_fit(config, gpu);
    const int stages = choices.stages.value_or(fitting);
    most_stages = std::max(most_stages, fitting);
    if (stages < min_stages || stages > fitting) continue;
    for (const ClusterShape cluster : clusters) {
      const Sm90Plan plan{.config = config, .cluster = cluster, .stages = stages, .sm_limit = sm_limit};
      if (plan.cluster_ctas() > sm_limit) continue;
      if (const double cycles = estimate_cycles(problem, plan); cycles < best_cycles) {
        best = plan;
        best_cycles = cycles;
      }
    }
  }
  if (best.stages == 0) {
    const int stages = choices.stages.value_or(most_stages);
    if (stages >= min_stages && stages <= most_stages) {
      refuse("gemm: `cluster` is ", clusters[0], ", but the ", gpu.name, " has only ", gpu.sm_count,
             " SMs. Use a smaller cluster.");
    }
    refuse("gemm: `stages` is ", stages, ", but from ", min_stages, " to ", most_stages,
           " fit in shared memory with these choices. Pick one of those, or leave `stages` unset.");
  }
  choose_order(best, problem, choices);
  return best;
}

TileSchedule make_schedule(const GemmProblem& problem, const Sm90Plan& plan) {
  const auto tiles_m = ceil_div<std::int64_t>(problem.m, plan.config.tile_m);
  const auto tiles_n = ceil_div<std::int64_t>(problem.n, plan.config.tile_n);
  if (tiles_m * tiles_n * problem.batch > max_extent) {
    refuse("gemm: the result has ", tiles_m * tiles_n * problem.batch, " tiles, but a launch takes at most ",
           max_extent, ". Split the batch.");
  }
  const TileCounts tiles{.batch = static_cast<u32>(problem.batch),
                         .m = static_cast<u32>(tiles_m),
                         .n = static_cast<u32>(tiles_n)};
  const ClusterLayout cluster{.log2_m = static_cast<u32>(std::countr_zero(static_cast<u32>(plan.cluster.m))),
                              .log2_n = static_cast<u32>(std::countr_zero(static_cast<u32>(plan.cluster.n)))};
  const TileOrder order{tiles, cluster, plan.raster, static_cast<u32>(plan.swizzle)};
  return {order, {.count = std::max<u32>(1, ceil_div<u32>(problem.k, Sm90Config::tile_k))},
          Partition::data_parallel(order.blocks(), plan.sm_limit / plan.cluster_ctas())};
}

}  // namespace tilery
