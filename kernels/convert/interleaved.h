// The layout of scales that cuBLAS and Blackwell's tensor cores take. The tiles of a matrix follow each other by rows.
#pragma once

#include "base.h"

namespace tilery::interleaved {

inline constexpr u32 tile_rows = 128;
inline constexpr u32 tile_columns = 4;
inline constexpr u32 tile_elements = tile_rows * tile_columns;

/// In elements, for a row and a column of the whole matrix. A tile's four bands of 32 rows lie side by side.
TILERY_HOST_DEVICE constexpr u32 offset_in_tile(u32 row, u32 column) {
  constexpr u32 band_rows = 32;
  constexpr u32 bands = tile_rows / band_rows;
  return (row % band_rows * bands + row / band_rows % bands) * tile_columns + column % tile_columns;
}

}  // namespace tilery::interleaved
