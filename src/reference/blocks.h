// Cuts a batch of matrices into blocks for the threads.
#pragma once

#include <algorithm>
#include <cstdint>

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

}  // namespace tilery::reference
