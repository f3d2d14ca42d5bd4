#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

#include "core/gemm_operands.h"

namespace tilery::reference {

struct Range {
  [[nodiscard]] std::int64_t size() const { return end - begin; }

  std::int64_t begin = 0;
  std::int64_t end = 0;
};

inline std::vector<std::int64_t> consecutive(std::int64_t first, std::int64_t count) {
  std::vector<std::int64_t> indices(count);
  std::iota(indices.begin(), indices.end(), first);
  return indices;
}

/// A rectangle of one matrix of the result, and what goes into it. A group is one.
struct Piece {
  [[nodiscard]] bool empty() const { return rows.size() == 0 || columns.size() == 0; }

  std::int64_t batch = 0;
  Range rows;
  Range columns;
  Range k;
  double alpha = 1;
  double beta = 0;
};

inline Piece whole_piece(const GemmOperands& operands, std::int64_t batch) {
  return {.batch = batch,
          .rows = {0, operands.d.shape[-2]},
          .columns = {0, operands.d.shape[-1]},
          .k = {0, operands.a.shape[-1]},
          .alpha = operands.alpha,
          .beta = operands.beta};
}

}  // namespace tilery::reference
