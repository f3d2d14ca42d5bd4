#pragma once

#include "parts/operands.h"
#include "ptx/memory.cuh"

namespace tilery {

/// Loads one operand's tiles by cp.async, from a whole warpgroup, if its rows start at multiples of 4 bytes.
template <class Tile>
class CopyLoader {
 public:
  TILERY_DEVICE explicit CopyLoader(const InputParams& input) : input_(input) {}

  /// `first` is the tile's first row of A, or column of B.
  TILERY_DEVICE void aim(const BatchShape& shape, u32 batch, int first) {
    matrix_ = input_.dense_rows.data + shape.offset(batch, input_.dense_rows.batch_stride_bytes);
    first_ = first;
  }

  TILERY_DEVICE void load(Tile& tile, int k) const {
    TILERY_ROLLED
    for (int panel = 0; panel < Tile::panels; ++panel) {
      if (input_.vector_bytes == 16) {
        copy<16>(tile, panel, k);
      } else if (input_.vector_bytes == 8) {
        copy<8>(tile, panel, k);
      } else {
        copy<4>(tile, panel, k);
      }
    }
  }

 private:
  /// What lies past the end of K becomes 0. Rows past the end of a K-major operand are left as they are.
  template <int Width>
  TILERY_DEVICE void copy(Tile& tile, int panel, int k) const {
    constexpr int threads_per_row = panel_row_bytes / Width;
    constexpr int rows_at_once = warpgroup_threads / threads_per_row;
    constexpr int width = Width / sizeof(u16);
    const u32 thread = ptx::thread_index();
    const int in_row = static_cast<int>(thread % threads_per_row) * width;
    const int first_row = Tile::k_major ? first_ : k;
    const int column = (Tile::k_major ? k : first_ + panel * Tile::row_elements) + in_row;
    const int rows = smaller((Tile::k_major ? input_.extent : input_.k) - first_row, Tile::panel_rows);
    const int columns = (Tile::k_major ? input_.k : input_.extent) - column;
    const u32 bytes = larger(smaller(columns, width), 0) * sizeof(u16);

    const i64 stride_bytes = input_.dense_rows.row_stride_bytes;
    int row = static_cast<int>(thread / threads_per_row);
    const char* from = matrix_ + (first_row + row) * stride_bytes + i64{column} * i64{sizeof(u16)};
    const auto copy_next = [&] {
      ptx::copy_async<Width>(&tile.elements[panel][row][in_row ^ (row & 7) * 8], from,
                             Tile::k_major || row < rows ? bytes : 0);
      row += rows_at_once;
      from += rows_at_once * stride_bytes;
    };
    // Left to unroll this itself, the compiler would also unroll the remainder, and take long over it.
    constexpr int unrolled = 4;
    static_assert(Tile::k_major || Tile::panel_rows % (unrolled * rows_at_once) == 0);
    TILERY_ROLLED
    while (row + (unrolled - 1) * rows_at_once < (Tile::k_major ? rows : Tile::panel_rows)) {
#pragma unroll
      for (int i = 0; i < unrolled; ++i) copy_next();
    }
    TILERY_ROLLED
    while (Tile::k_major && row < rows) copy_next();  // NOLINT(bugprone-infinite-loop): the call moves `row` on.
  }

  const InputParams& input_;
  const char* matrix_ = nullptr;
  int first_ = 0;
};

}  // namespace tilery
