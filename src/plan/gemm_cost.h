// A model of how long a plan takes. Its constants were fitted on an H100.
#pragma once

#include "plan/gemm_plan.h"

namespace tilery {

/// For a plan that has at least one tile.
GemmCost estimate(const Sm90Plan& plan, const GpuDescription& gpu);

/// What no schedule of this tile and cluster can beat. It is much quicker to work out.
double least_us(const Sm90Plan& plan);

/// Whether reading the inputs once takes longer than multiplying them.
bool is_memory_bound(const GemmProblem& problem);

}  // namespace tilery
