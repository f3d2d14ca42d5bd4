// Whether attention cuts keys, and among how many CTAs. The host may know only how long the sequences can be.
#pragma once

#include <cstdint>

#include "core/attention_operands.h"
#include "parts/attention_params.h"

namespace tilery {

struct CutPlan {
  KeyCuts kind = KeyCuts::none;
  u32 ctas = 0;
  CutSlots slots{};
  std::int64_t part_rows = 0;  // In the workspace. None, if no tile can be cut, and so no merge follows.
};

/// Of each sequence, with its new ones; or the most that one can have, if only the GPU knows.
int most_keys(const AttentionOperands& operands);

/// Of each sequence or, if they are packed, on average.
std::int64_t mean_queries(const AttentionOperands& operands);

/// Whether a sequence may have the few queries and many keys that fixed cuts are for, with blocks of any width.
bool may_have_fixed_cuts(const AttentionOperands& operands, int target);

CutPlan plan_cuts(const AttentionOperands& operands, const AttentionOrder& order, bool serves, u32 sms);

}  // namespace tilery
