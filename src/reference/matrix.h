// The matrices of a batched view in host memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "reference/numbers.h"
#include "tilery/tensor.h"

namespace tilery::reference {

struct Matrix {
  [[nodiscard]] std::byte* address(std::int64_t row, std::int64_t column) const {
    return data + (row * row_stride + column * column_stride) * size_bytes(dtype);
  }
  [[nodiscard]] double at(std::int64_t row, std::int64_t column) const { return load(dtype, address(row, column)); }
  void set(std::int64_t row, std::int64_t column, double value) const { store(dtype, address(row, column), value); }
  [[nodiscard]] Matrix transposed() const { return {data, dtype, column_stride, row_stride}; }

  std::byte* data = nullptr;
  DType dtype = fp32;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
};

/// How many matrices a shape of rank 2 or more holds. Batches are numbered with the last batch axis fastest.
std::int64_t batch_count(const Dims& shape);

/// The batch's index on each batch axis.
Dims batch_index(const Dims& shape, std::int64_t batch);

Matrix matrix_at(const TensorView& view, std::int64_t batch);

/// Of a view with one axis.
inline double element_at(const TensorView& vector, std::int64_t index) {
  return Matrix{static_cast<std::byte*>(vector.data), vector.dtype, 0, vector.strides[0]}.at(0, index);
}

}  // namespace tilery::reference
