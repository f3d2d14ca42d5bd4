// Fills in the parameters that kernels take.
#pragma once

#include "core/gemm_operands.h"
#include "plan/gemm_layout.h"
#include "plan/gemm_planner.h"
#include "runtime/driver.h"

namespace tilery {

/// TMA must be able to address the layout's inputs, in the plan's orientation.
Sm90Params sm90_params(Driver& driver, const GemmOperands& operands, const GemmLayout& layout, const Sm90Plan& plan,
                       const TileSchedule& schedule);

}  // namespace tilery
