#pragma once

#include "core/gemm_operands.h"

namespace tilery::reference {

/// The definition of GEMM: computed in float64 and rounded once. All views are in host memory.
void gemm(const GemmOperands& operands);

}  // namespace tilery::reference
