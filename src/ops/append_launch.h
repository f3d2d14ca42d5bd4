#pragma once

#include "core/attention_operands.h"
#include "ops/loaded_kernels.h"

namespace tilery {

/// Writes the new tokens into the cache. With a rotary embedding it also fills `turned_q`, which has the shape of q.
void launch_append(const LaunchQueue& queue, Kernel kernel, const AttentionOperands& operands,
                   const TensorView& turned_q);

}  // namespace tilery
