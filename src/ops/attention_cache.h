// The options of attention that make k and v a cache, and those that append to it.
#pragma once

#include <string_view>

#include "core/attention_operands.h"
#include "tilery/attention.h"

namespace tilery {

/// Sets the lengths, the pages, the new tokens and their rotation. q, k, v and `cu_seqlens` must be set. Which memory
/// is written, and whether it overlaps, is not checked here.
void set_cache(AttentionOperands& operands, const AttentionOptions& options);

/// Refuses a sequence whose new tokens or queries pass the end of the tables. `sequence` names it in the message.
void check_rotary_positions(const RotaryOperand& rotary, std::string_view sequence, std::int64_t cached,
                            std::int64_t new_tokens, std::int64_t queries);

}  // namespace tilery
