#pragma once

#include "plan/gemm_planner.h"

namespace tilery {

/// SM clocks from the first load to the last store. It serves to rank plans, so it leaves out what they all share.
double estimate_cycles(const GemmProblem& problem, const Sm90Plan& plan);

}  // namespace tilery
