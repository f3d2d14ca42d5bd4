// From attention's operands to what all of its kernels are told about them.
#pragma once

#include <optional>

#include "core/attention_operands.h"
#include "parts/attention_params.h"

namespace tilery {

/// (batch, seq, heads, dim) as (batch, heads, seq, dim), or back.
TensorView swap_heads_and_tokens(TensorView view);

/// Of a view that has its heads first. If it is `packed`, an origin is a token.
HeadTensor head_tensor(const std::optional<TensorView>& view, bool packed = false);

HeadScaleParams scale_params(const ScaleOperand& scale, const AttentionOperands& operands);
CacheParams cache_params(const AttentionOperands& operands);
PageParams page_params(const AttentionOperands& operands);
ResultParams result_params(const AttentionOperands& operands);

}  // namespace tilery
