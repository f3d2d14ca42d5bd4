// Plans and loaded kernels, remembered by each thread so that a warm call neither plans nor takes a lock.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "plan/gemm_planner.h"
#include "runtime/driver.h"

namespace tilery {

/// A plan, with all that its runs have in common worked out.
struct Sm90Launch {
  struct Pass {
    TileSchedule schedule;
    LaunchShape shape;
  };

  Sm90Plan plan;
  Kernel kernel;
  Kernel sum_kernel;  // Null unless the reduction is separate.
  std::vector<Pass> passes;
  std::size_t partial_sum_bytes = 0;
  int counters = 0;
};

struct LoadedPlan {
  Sm90Launch best;
  std::optional<Sm90Launch> without_partial_sums;  // For a run that brings no room for them.
  Kernel repack_kernel;
  std::vector<Kernel> preparing_kernels;
};

std::shared_ptr<const LoadedPlan> plan_and_load(const std::shared_ptr<Driver>& driver, const GemmProblem& problem,
                                                const GemmChoices& choices);

}  // namespace tilery
