// Finds the scale and the zero of each element of one matrix, wherever its layout and its group index put them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/gemm_operands.h"
#include "reference/matrix.h"

namespace tilery::reference {

/// Everything is in terms of the matrix as it is stored, even if the scaling is that of its transpose.
class BlockScales {
 public:
  BlockScales(const Scaling& scaling, std::int64_t batch);

  [[nodiscard]] double scale(std::int64_t row, std::int64_t column) const {
    return load(scales_.dtype, address(row / block_.rows, block_across(column)));
  }
  [[nodiscard]] double zero(std::int64_t row, std::int64_t column) const {
    return zeros_ ? zeros_->at(row / block_.rows, block_across(column)) : 0;
  }
  /// Of a block's scale. Interleaved padding has addresses too.
  [[nodiscard]] std::byte* address(std::int64_t down, std::int64_t across) const;

 private:
  [[nodiscard]] std::int64_t block_across(std::int64_t column) const;

  Matrix scales_;
  std::optional<Matrix> zeros_;
  std::optional<Matrix> group_index_;
  BlockShape block_;
  std::int64_t blocks_across_;
  ScaleLayout layout_;
};

}  // namespace tilery::reference
