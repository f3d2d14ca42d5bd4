#pragma once

#include <array>
#include <string>

#include "attention/sm90_config.h"
#include "core/attention_operands.h"
#include "core/gpu.h"

namespace tilery {

struct AttentionPlan {
  AttentionConfig config;
  AttentionOrder order;
  u32 ctas = 0;                   // None, if there is no query.
  std::array<bool, 3> repacks{};  // Whether q, k and v are copied first, as TMA cannot address them.

  [[nodiscard]] std::string describe() const;
};

/// It looks at no memory, so the views may have none.
AttentionPlan plan_attention(const AttentionOperands& operands, const GpuDescription& gpu);

}  // namespace tilery
