#pragma once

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

  TILERY_DEVICE char* at(u32 line, u32 byte, u32 line_bytes = panel_row_bytes) {
    return &bytes[line * line_bytes + (byte ^ (line * line_bytes / 8 & (line_bytes - 16)))];
  }

  /// What this lane gives to stmatrix or ldmatrix for the `index`-th 16 columns of 16-bit values.
  TILERY_DEVICE char* matrix_row(u32 index, u32 row_bytes = panel_row_bytes) {
    return at(ptx::lane_index() % 16, index * 32 + ptx::lane_index() / 16 * 16, row_bytes);
  }
  TILERY_DEVICE char* matrix_column(u32 index) {
    const u32 lane = ptx::lane_index();
    return at(lane / 16 * 8 + lane % 8, lane / 8 % 2 * 16, column_bytes) + index * 16 * column_bytes;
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
