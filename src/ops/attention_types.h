// Which types attention takes together, and the scales of those that have 8 bits.
#pragma once

#include "core/attention_operands.h"
#include "ops/check_view.h"
#include "tilery/attention.h"

namespace tilery {

void check_input_types(const Argument& q, const Argument& k, const Argument& v);

/// That of a result for which the caller names none.
DType default_result_type(DType q);
void check_result_type(const Argument& out, const Argument& q);
/// The same for a result that the caller names only by its type.
void check_out_dtype(DType type, DType q);

/// The four tensors of `operands` must be set, and its new tokens.
void set_scales(AttentionOperands& operands, const AttentionOptions& options);

}  // namespace tilery
