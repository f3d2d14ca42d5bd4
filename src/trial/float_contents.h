// Inputs that try what is peculiar to fp32. docs/checking.md describes them.
#pragma once

#include "trial/gemm_trial.h"
#include "trial/trial_tensor.h"

namespace tilery {

/// Of a or b, if the case's fill is one of those for fp32. Otherwise empty.
Contents float_contents(const GemmCase& test, bool is_a);

/// Whether the case has such a fill, and its precision and epilogue lose nothing of it.
bool holds_floats_exactly(const GemmCase& test);

}  // namespace tilery
