#pragma once

#include "parts/operands.h"
#include "ptx/thread.cuh"
#include "ptx/tma.cuh"

namespace tilery {

/// Sixteen swizzled rows of output on their way to global memory.
struct alignas(swizzle_atom_bytes) OutputPanel {
  static constexpr int rows = 16;

  TILERY_DEVICE char* at(u32 row, u32 byte) { return &bytes[row][byte ^ row % 8 * 16]; }

  char bytes[rows][panel_row_bytes];
};

/// A warp's own shared memory for the epilogue. No other warp touches it, so the epilogue needs no CTA barrier.
struct Staging {
  /// Waits until TMA has read all but the latest `Pending` panels, and every lane has finished its earlier reads.
  template <int Pending>
  TILERY_DEVICE void reclaim() {
    if (ptx::elect_one()) ptx::wait_for_store_reads<Pending>();
    ptx::sync_warp();
  }

  OutputPanel panels[2];
};

}  // namespace tilery
