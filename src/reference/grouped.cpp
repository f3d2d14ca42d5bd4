#include "reference/grouped.h"

#include <algorithm>

#include "reference/blocks.h"
#include "reference/complex_product.h"
#include "reference/gemm.h"
#include "reference/matrix.h"

namespace tilery::reference {
namespace {

Range& split_range(Piece& piece, Split split) {
  return split == Split::k ? piece.k : split == Split::columns ? piece.columns : piece.rows;
}

}  // namespace

GroupPieces group_pieces(const GroupedOperands& operands) {
  const Split split = operands.split;
  const std::int64_t length = operands.length();
  GroupPieces pieces;
  const auto add_rest = [&](std::int64_t group, std::int64_t begin) {
    Piece& piece = pieces.rest.emplace_back(whole_piece(operands.whole, group));
    piece.k = {};
    split_range(piece, split).begin = begin;
  };
  std::int64_t end = 0;
  for (std::int64_t group = 0; group < operands.groups(); ++group) {
    const std::int64_t begin = split == Split::masked ? 0 : end;
    end = operands.sizes ? std::clamp(static_cast<std::int64_t>(element_at(*operands.sizes, group)), begin, length)
                         : length;
    Piece& piece = pieces.products.emplace_back(whole_piece(operands.whole, group));
    split_range(piece, split) = {begin, end};
    if (operands.alphas) piece.alpha *= element_at(*operands.alphas, group);
    if (operands.betas && piece.beta != 0) piece.beta *= element_at(*operands.betas, group);
    if (split == Split::masked) add_rest(group, end);
  }
  if (split == Split::rows || split == Split::columns) add_rest(0, end);
  return pieces;
}

void grouped_gemm(const GroupedOperands& operands) {
  const GroupPieces pieces = group_pieces(operands);
  gemm(operands.whole, pieces.products);
  if (!clears_rest(operands)) return;
  for_each_block(pieces.rest, [&](const Piece& piece, const Block& block) {
    for (const Matrix& d : planes_of_group(operands.whole.d, piece.batch)) {
      for (std::int64_t row = 0; row < block.rows; ++row) {
        for (std::int64_t column = 0; column < block.columns; ++column)
          d.set(block.first_row + row, block.first_column + column, 0);
      }
    }
  });
}

}  // namespace tilery::reference
