// The ways of multiplying fp32 inputs, each as a problem of its own.
#pragma once

#include <vector>

#include "plan/gemm_plan.h"

namespace tilery {

/// Those among which the planner picks by their time. It is one problem, unless the inputs are fp32 and no choice
/// bears on the way. The choices have passed `check_precision`.
std::vector<GemmProblem> with_each_precision(const GemmProblem& given, const GemmChoices& choices);

/// With each interval of promotion too.
std::vector<GemmProblem> every_precision(const GemmProblem& given);

}  // namespace tilery
