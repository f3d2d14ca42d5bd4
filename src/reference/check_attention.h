#pragma once

#include "core/attention_operands.h"
#include "reference/check.h"

namespace tilery::reference {

/// Judges `out` and `lse` within a bound, on a sample of the queries that has the first and the last of each sequence
/// and head. All views are in host memory, and what a query sees must be finite. New tokens must be in the cache
/// already. A mismatch of `lse` has three indices, and `max_error` is that of `out`, in its codes if it has 8 bits.
CheckReport check_attention(const AttentionOperands& operands, Arithmetic arithmetic = Arithmetic::tensor_core,
                            TensorCores cores = TensorCores::hopper);

}  // namespace tilery::reference
