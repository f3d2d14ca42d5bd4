// What the planner would be given for a GemmCase, with no GPU and no memory.
#pragma once

#include "plan/gemm_layout.h"
#include "trial/gemm_trial.h"

namespace tilery {

struct CaseProblem {
  GemmLayout layout;  // At made-up addresses.
  GemmProblem problem;
  std::size_t preparation_bytes = 0;  // Of the workspace.
};

/// Refuses what a call would, except tensors that are too large for this GPU's memory.
CaseProblem case_problem(const GemmCase& test, GpuDescription gpu);

/// The case as an engine would run it: with the input that a GPU decodes prepared, if that is quantized.
GemmCase with_prepared_weight(GemmCase test);

}  // namespace tilery
