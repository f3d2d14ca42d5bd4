// A model of how long a plan takes. Its constants were fitted on an H100.
#pragma once

#include "plan/gemm_plan.h"

namespace tilery {

/// For the plans that share a kernel, a cluster and a number of stages, and have at least one tile.
class CostModel {
 public:
  CostModel(const Sm90Plan& plan, const GpuDescription& gpu);

  [[nodiscard]] GemmCost estimate(const Sm90Plan& plan) const;
  /// What no schedule can beat.
  [[nodiscard]] double least_us() const { return least_us_; }
  /// The same, if some CTA has so many steps.
  [[nodiscard]] double least_us(double steps) const;

 private:
  /// For all SMs together.
  struct Traffic {
    double l2_us = 0;
    double dram_us = 0;
  };

  double sms_;
  double tensor_us_;  // This and the next three are for one step.
  double load_us_;
  double step_us_;
  double stray_us_;
  double panels_us_;  // This and the next are for one tile.
  double store_us_;
  Traffic in_clusters_;
  Traffic alone_;
  double narrow_reads_us_ = 0;
  double zero_fill_us_;
  double repack_us_ = 0;
  double least_us_;
};

/// Whether reading the inputs once takes longer than multiplying them.
bool is_memory_bound(const GemmProblem& problem);

}  // namespace tilery
