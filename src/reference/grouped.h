// The definition of grouped GEMM. All views are in host memory.
#pragma once

#include <vector>

#include "core/grouped_operands.h"
#include "reference/piece.h"

namespace tilery::reference {

/// Every element of the result is in one piece.
struct GroupPieces {
  std::vector<Piece> products;  // One for each group.
  std::vector<Piece> rest;      // What no group computes.
};

/// With the sizes clamped, as a GPU clamps them.
GroupPieces group_pieces(const GroupedOperands& operands);

/// Whether what no group computes becomes 0.
inline bool clears_rest(const GroupedOperands& operands) {
  return operands.split != Split::masked || operands.clears_masked_rows;
}

void grouped_gemm(const GroupedOperands& operands);

}  // namespace tilery::reference
