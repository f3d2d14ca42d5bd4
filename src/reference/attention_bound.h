// How far a right result of attention may lie from the float64 one. docs/checking-attention.md derives this.
#pragma once

#include <vector>

#include "reference/attention_scores.h"
#include "reference/bound.h"

namespace tilery::reference {

/// For one query, before the results are rounded.
struct RowEstimate {
  std::vector<Estimate> out;
  Estimate lse;
};

/// The operands say whether a tensor core may sum in fp16.
std::vector<RowEstimate> estimate_rows(const AttentionOperands& operands, const QueryRows& rows, Arithmetic arithmetic,
                                       TensorCores cores);

}  // namespace tilery::reference
