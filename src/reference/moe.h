#pragma once

#include "core/grouped_operands.h"

namespace tilery::reference {

/// The definition of a layer of experts: two grouped products, then a weighted sum in float64. All views are in host
/// memory. An id that is no expert is skipped.
void moe(const MoeOperands& operands);

}  // namespace tilery::reference
