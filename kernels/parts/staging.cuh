#pragma once

#include "parts/fragment.cuh"
#include "parts/operands.h"
#include "ptx/thread.cuh"
#include "ptx/tma.cuh"

namespace tilery {

/// Two neighbours in a row, moved by one instruction.
template <class T>
struct alignas(2 * sizeof(T)) Pair {
  T first;
  T second;
};

/// Sixteen rows on their way to or from global memory, as swizzled lines of 32, 64 or 128 bytes. A line is a row or,
/// if the panel is transposed, a column of 16-bit values.
struct alignas(swizzle_atom_bytes) StagingPanel {
  static constexpr int rows = 16;
  static constexpr int column_bytes = 2 * rows;

  TILERY_DEVICE static u32 offset(u32 line, u32 byte, u32 line_bytes) {
    return line * line_bytes + (byte ^ (line * line_bytes / 8 & (line_bytes - 16)));
  }

  TILERY_DEVICE char* at(u32 line, u32 byte, u32 line_bytes = panel_row_bytes) {
    return &bytes[offset(line, byte, line_bytes)];
  }

  /// The offset that this lane gives to stmatrix or ldmatrix for the `index`-th 16 columns of 16-bit values. A choice
  /// between two addresses would become a branch for each of them, so only the first is chosen and the rest follow by
  /// one xor.
  TILERY_DEVICE static u32 matrix_line(u32 index, bool transposed, u32 row_bytes = panel_row_bytes) {
    const u32 lane = ptx::lane_index();
    const u32 in_rows = offset(lane % 16, lane & 16, row_bytes);
    const u32 in_columns = offset(lane / 16 * 8 + lane % 8, lane / 8 % 2 * 16, column_bytes);
    return (transposed ? in_columns : in_rows) ^ index * (transposed ? 16 * column_bytes : 32);
  }

  /// The offset of this lane's first pair among the `index`-th 32 bytes of the rows. Its other pair lies 8 rows below.
  TILERY_DEVICE static u32 pair(u32 index, u32 row_bytes = panel_row_bytes, u32 element_bytes = 4) {
    return offset(lane_row(), lane_column() * element_bytes, row_bytes) ^ index * 32;
  }

  char bytes[rows * panel_row_bytes];
};

/// A warp's own shared memory for the epilogue. No other warp touches it, so the epilogue needs no CTA barrier.
struct Staging {
  /// Waits until TMA has read all but the latest `Pending` panels, and every lane has finished its earlier reads.
  template <int Pending>
  TILERY_DEVICE void reclaim() {
    ptx::wait_for_store_reads<Pending>();
    ptx::sync_warp();
  }

  StagingPanel panels[2];
};

}  // namespace tilery
