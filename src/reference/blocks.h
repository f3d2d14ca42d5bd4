// Cuts a batch of matrices into blocks for the threads.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "base.h"
#include "core/parallel.h"
#include "reference/product.h"

namespace tilery::reference {

struct Block {
  std::int64_t batch;
  std::int64_t first_row;
  std::int64_t rows;
  std::int64_t first_column;
  std::int64_t columns;
};

/// `k` only tells how much work a block is.
template <class Body>
void for_each_block(std::int64_t batches, std::int64_t m, std::int64_t n, std::int64_t k, const Body& body) {
  const std::int64_t down = ceil_div<std::int64_t>(m, block_size);
  const std::int64_t across = ceil_div<std::int64_t>(n, block_size);
  parallel_for(batches * down * across, static_cast<double>(batches) * product_work(m, n, k), [&](std::int64_t task) {
    const std::int64_t row = task / across % down * block_size;
    const std::int64_t column = task % across * block_size;
    body(Block{task / across / down, row, std::min(block_size, m - row), column, std::min(block_size, n - column)});
  });
}

/// Calls `body(piece, block)`.
template <class Body>
void for_each_block(std::span<const Piece> pieces, const Body& body) {
  std::vector<std::pair<const Piece*, Block>> tasks;
  double work = 0;
  for (const Piece& piece : pieces) {
    if (piece.empty()) continue;
    work += product_work(piece.rows.size(), piece.columns.size(), piece.k.size());
    for (std::int64_t row = piece.rows.begin; row < piece.rows.end; row += block_size) {
      for (std::int64_t column = piece.columns.begin; column < piece.columns.end; column += block_size) {
        tasks.emplace_back(&piece, Block{piece.batch, row, std::min(block_size, piece.rows.end - row), column,
                                         std::min(block_size, piece.columns.end - column)});
      }
    }
  }
  parallel_for(std::ssize(tasks), work, [&](std::int64_t task) { body(*tasks[task].first, tasks[task].second); });
}

}  // namespace tilery::reference
