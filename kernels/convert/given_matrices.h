// Matrices of rows by K, plain or quantized, as users have them.
#pragma once

#include "convert/interleaved.h"
#include "numbers/codes.h"
#include "parts/operands.h"

namespace tilery {

/// A part that is absent has null data.
struct GivenMatrices {
  StridedMatrix codes;   // For 4-bit codes, the stride of the axis that is packed leads from byte to byte.
  StridedMatrix scales;  // This and the next are by blocks.
  StridedMatrix zeros;
  StridedMatrix group_index;  // One row.
  int rows;
  int k;
  int blocks_down;
  int blocks_across;
  Divider block_rows;
  Divider block_k;
  bool packs_rows;   // Two rows share each byte.
  bool in_vectors;   // The codes run along K, in rows that start at multiples of 16 bytes.
  bool interleaved;  // The strides of the scales lead from tile to tile.
};

/// One matrix of a batch.
class MatrixAt {
 public:
  TILERY_HOST_DEVICE MatrixAt(const StridedMatrix& matrices, const BatchShape& batch, u32 index)
      : strides_(matrices), first_(reinterpret_cast<unsigned char*>(matrices.data)) {
    if (exists()) first_ += batch.offset(index, matrices.batch_stride_bytes);
  }

  [[nodiscard]] TILERY_HOST_DEVICE bool exists() const { return first_ != nullptr; }
  [[nodiscard]] TILERY_HOST_DEVICE unsigned char* address(i64 row, i64 column) const {
    return first_ + row * strides_.row_stride_bytes + column * strides_.column_stride_bytes;
  }
  template <class Element>
  [[nodiscard]] TILERY_HOST_DEVICE Element& at(i64 row, i64 column) const {
    return *reinterpret_cast<Element*>(address(row, column));
  }

 private:
  const StridedMatrix& strides_;
  unsigned char* first_;
};

struct GivenMatrix {
  TILERY_HOST_DEVICE GivenMatrix(const GivenMatrices& matrices, const BatchShape& batch, u32 index)
      : all(matrices),
        codes(matrices.codes, batch, index),
        scales(matrices.scales, batch, index),
        zeros(matrices.zeros, batch, index),
        group_index(matrices.group_index, batch, index) {}

  [[nodiscard]] TILERY_HOST_DEVICE u32 code(DType type, u32 row, u32 column) const {
    if (size_bytes(type) == 2) return codes.at<u16>(row, column);
    if (numbers::width_bits(type) == 8) return *codes.address(row, column);
    const u32 byte = *codes.address(all.packs_rows ? row / 2 : row, all.packs_rows ? column : column / 2);
    return byte >> (all.packs_rows ? row : column) % 2 * 4 & 0xf;
  }

  [[nodiscard]] TILERY_HOST_DEVICE int block_of_row(int row) const {
    return static_cast<int>(all.block_rows.divide(row).quotient);
  }
  [[nodiscard]] TILERY_HOST_DEVICE int block_of_column(int column) const {
    if (!group_index.exists()) return static_cast<int>(all.block_k.divide(column).quotient);
    return larger(smaller(group_index.at<int>(0, column), all.blocks_across - 1), 0);
  }

  [[nodiscard]] TILERY_HOST_DEVICE unsigned char* scale_address(u32 down, u32 across) const {
    if (!all.interleaved) return scales.address(down, across);
    return scales.address(down / interleaved::tile_rows, across / interleaved::tile_columns) +
           interleaved::offset_in_tile(down, across) * size_bytes(all.scales.type);
  }

  const GivenMatrices& all;
  MatrixAt codes;
  MatrixAt scales;
  MatrixAt zeros;
  MatrixAt group_index;
};

}  // namespace tilery
