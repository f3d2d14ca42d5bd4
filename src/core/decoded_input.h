#pragma once

#include "core/gemm_operands.h"

namespace tilery {

enum class Decoded : unsigned char { neither, a, b };

/// Which input a GPU decodes in registers, because the tensor cores cannot take the two as they are. If the other is
/// narrow too, it is first widened to bf16 in memory. Sizes play no part.
Decoded decoded_input(const GemmOperands& operands);

}  // namespace tilery
