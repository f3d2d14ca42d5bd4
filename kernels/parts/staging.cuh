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

/// Sixteen swizzled rows on their way to or from global memory.
struct alignas(swizzle_atom_bytes) StagingPanel {
  static constexpr int rows = 16;

  TILERY_DEVICE char* at(u32 row, u32 byte) { return &bytes[row][byte ^ row % 8 * 16]; }

  /// What this lane gives to stmatrix or ldmatrix for 32 bytes of all 16 rows.
  TILERY_DEVICE char* matrix_row(u32 quarter) {
    return at(ptx::lane_index() % 16, quarter * 32 + ptx::lane_index() / 16 * 16);
  }

  char bytes[rows][panel_row_bytes];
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
