#pragma once

#include "core/attention_operands.h"

namespace tilery::reference {

/// In float64, and rounded once. All views are in host memory.
void merge_attention(const MergeOperands& operands);

}  // namespace tilery::reference
