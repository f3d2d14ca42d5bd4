// Which elements of a result are compared with the reference.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "reference/piece.h"

namespace tilery::reference {

/// Each of these rows crossed with each of these columns.
struct Grid {
  std::vector<std::int64_t> rows;
  std::vector<std::int64_t> columns;
};

/// The same grids in each of these batches. No two grids share an element.
struct Sample {
  std::vector<std::int64_t> batches;
  std::vector<Grid> grids;
};

/// The densest sample that takes a second or two of one core. Edges are always in it. Only `k` may be 0. Columns
/// are taken in whole groups of `column_group`.
Sample choose_sample(std::int64_t batches, std::int64_t m, std::int64_t n, std::int64_t k,
                     std::int64_t column_group = 1);

/// A part of a piece that is no larger than a block.
struct PieceGrid {
  const Piece* piece;
  Grid grid;
};

/// As much in all, from every piece, with the edges of each. Each step along K costs `effort` multiply-adds.
std::vector<PieceGrid> sample_pieces(std::span<const Piece> pieces, int effort);

/// Of `count` tokens that each take `work` multiply-adds.
std::vector<std::int64_t> sample_tokens(std::int64_t count, double work);

}  // namespace tilery::reference
