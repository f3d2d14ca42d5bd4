#include "plan/gemm_cost.h"

#include <algorithm>
#include <cmath>

#include "tilery/tensor.h"

namespace tilery {
namespace {

constexpr double tensor_flops_per_cycle = 4096;
constexpr double shared_bytes_per_cycle = 128;
constexpr double load_bytes_per_cycle_per_sm = 72;
constexpr double least_step_cycles = 290;  // Waiting for a stage and for the MMAs, however small.
// Even loads that keep up slow the MMAs a little, which is why a 128x256 tile beats two of 128x128 by 5%.
constexpr double load_bytes_per_lost_cycle = 280;
constexpr double store_bytes_per_cycle_per_sm = 64;
constexpr double cycles_between_tiles = 220;
// A cluster starts and ends more slowly, but multicast saves power, which a long GEMM gets back as clock speed.
constexpr double cluster_launch_cycles = 1000;
constexpr double cluster_speedup = 1.005;

}  // namespace

double estimate_cycles(const GemmProblem& problem, const Sm90Plan& plan) {
  const Sm90Config& c = plan.config;
  const auto blocks_of = [](std::int64_t extent, int block) { return std::ceil(static_cast<double>(extent) / block); };
  const double blocks = static_cast<double>(problem.batch) * blocks_of(problem.m, c.tile_m * plan.cluster.m) *
                        blocks_of(problem.n, c.tile_n * plan.cluster.n);
  const int clusters = plan.sm_limit / plan.cluster_ctas();
  const double waves = std::ceil(blocks / clusters);

  const double a_bytes = c.tile_m * c.tile_k * c.input_bytes;
  const double b_bytes = c.tile_n * c.tile_k * c.input_bytes;
  const double step_cycles =
      std::max({
          2.0 * c.tile_m * c.tile_n * c.tile_k / tensor_flops_per_cycle,
          (a_bytes + b_bytes * c.tile_m / c.mma_m) / shared_bytes_per_cycle,  // Every 64 rows read all of B.
          (a_bytes + b_bytes) / load_bytes_per_cycle_per_sm,
          least_step_cycles,
      }) +
      (a_bytes + b_bytes) / load_bytes_per_lost_cycle;
  const double tile_cycles =
      blocks_of(problem.k, c.tile_k) * step_cycles + (c.consumers == Consumers::pingpong ? 0 : cycles_between_tiles);
  const double store_cycles = c.tile_m * c.tile_n * size_bytes(c.output) / store_bytes_per_cycle_per_sm;
  const double cycles = waves * std::max(tile_cycles, store_cycles) + store_cycles;
  return plan.cluster_ctas() > 1 ? cycles / cluster_speedup + cluster_launch_cycles : cycles;
}

}  // namespace tilery
