#include "plan/gemm_cost.h"

#include <algorithm>
#include <cmath>

namespace tilery {

double least_us(const Sm90Plan&) { return 0; }

bool is_memory_bound(const GemmProblem& p) {
  return static_cast<double>(p.m) * static_cast<double>(p.n) < 256.0 * static_cast<double>(p.m + p.n);
}

GemmCost estimate(const Sm90Plan& plan, const GpuDescription&) {
  const Sm90Config& c = plan.config;
  const Partition p = plan.partition();
  const double k = plan.problem.k_steps().count;
  const double workers = std::min<double>(p.workers, plan.most_workers) * plan.layers();
  const double parts = std::ceil(double(p.shares_per_group) / p.blocks_per_group);
  const double steps = (std::ceil(p.whole_blocks / workers) * k +
                        std::ceil(p.shares() / workers) * std::ceil(k * p.blocks_per_group / p.shares_per_group)) *
                       plan.passes();
  const double a = std::min<double>(c.tile_m, plan.problem.m) * 128,
               b = std::min<double>(c.tile_n, plan.problem.n) * 128;
  GemmCost cost;
  cost.tensor_us = steps * c.tile_m * c.tile_n / 32 / 1500;
  cost.load_us = steps * (a + b) / 60 / 1600 * (c.loader == Loader::tma ? 1 : 2);
  cost.dram_us = 2.0 * plan.problem.batch * plan.problem.k * (plan.problem.m + plan.problem.n) / 3e6;
  cost.main_us = std::max({cost.tensor_us, cost.load_us, cost.dram_us}) + 0.2 * cost.load_us;
  const double tile_us = c.tile_m * c.tile_n * 4 / 50e3;
  if (p.shares_per_group > 1)
    cost.reduction_us = tile_us + (plan.reduction == Reduction::cluster    ? 0.8
                                   : plan.reduction == Reduction::separate ? 3 + tile_us / 2
                                                                           : 1 + parts * (0.3 + tile_us / 2));
  cost.store_us = tile_us / 2;
  cost.launch_us = 2 + (plan.cluster_ctas() > 1 ? 0.3 : 0) + (plan.swapped ? 0.1 : 0);
  if (plan.repacks(plan.problem.a_alignment_bytes) || plan.repacks(plan.problem.b_alignment_bytes))
    cost.repack_us = 2 + 2 * cost.dram_us;
  return cost;
}

}  // namespace tilery
