// What the planner would be given for a GemmCase, with no GPU and no memory.
#pragma once

#include "plan/gemm_layout.h"
#include "trial/gemm_trial.h"

namespace tilery {

struct CaseProblem {
  GemmLayout layout;  // At made-up addresses.
  GemmProblem problem;
};

/// Refuses what a call would, except tensors that are too large for this GPU's memory.
CaseProblem case_problem(const GemmCase& test, GpuDescription gpu);

}  // namespace tilery
