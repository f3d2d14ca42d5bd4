#pragma once

#include <vector>

#include "reference/attention_scores.h"

namespace tilery::reference {

/// The definition of attention, in float64 and rounded once. All views are in host memory.
void attention(const AttentionOperands& operands);

/// The result for one row, in the codes of v and before it is rounded.
struct Attended {
  [[nodiscard]] double lse() const;

  std::vector<double> out;
  double top = hidden_score;  // The greatest score, that of the sink included.
  double total = 0;           // Of exp(score - top).
};

std::vector<Attended> attend(const QueryRows& rows, std::int64_t v_dim);

}  // namespace tilery::reference
