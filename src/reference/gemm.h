#pragma once

#include <span>

#include "core/gemm_operands.h"
#include "reference/piece.h"

namespace tilery::reference {

/// The definition of GEMM: computed in float64 and rounded once. All views are in host memory.
void gemm(const GemmOperands& operands);
/// Only these pieces of a plain result.
void gemm(const GemmOperands& operands, std::span<const Piece> pieces);

}  // namespace tilery::reference
