#pragma once

#include <array>

#include "plan/attention_plan.h"
#include "runtime/driver.h"

namespace tilery {

/// `inputs` are q, k and v as the kernel reads them, with their heads first. The caller adds the parts' workspace.
AttentionParams attention_params(Driver& driver, const AttentionOperands& operands, const AttentionPlan& plan,
                                 const std::array<TensorView, 3>& inputs, u32* tickets);

}  // namespace tilery
