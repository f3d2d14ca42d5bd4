#pragma once

#include "parts/operands.h"
#include "tilery/scheduler.h"

namespace tilery {

/// The partial sums of the cut blocks are taken in pieces of 16 by 16, one for each warp at a time. Those of fp64 are
/// half as wide.
struct SumPartsParams {
  static constexpr int piece_side = 16;
  static constexpr int piece_quads = piece_side * piece_side / 4;
  static constexpr int most_threads = 768;
  static constexpr int staging_bytes_per_warp = 2 * piece_side * panel_row_bytes;

  EpilogueParams epilogue;
  TileSchedule schedule;
  const Quad* slots;
  u32 pieces;
  u32 warps;          // Of a CTA. Each has its staging memory, and room for `parts_at_once` pieces after it.
  u32 parts_at_once;  // At least 1.
  u32 strips_per_warp;
  u32 groups_across;  // Warpgroups that lie side by side. The strips of each then count on their own.
  Divider pieces_per_strip;
  Divider strips_per_tile;
  BatchShape batch;
  bool crossed;  // Neighbouring sums have changed places in the slots.

  TILERY_HOST_DEVICE static constexpr int piece_columns(DType output) { return piece_side / (output == fp64 ? 2 : 1); }
  [[nodiscard]] TILERY_HOST_DEVICE u32 shared_bytes_per_warp() const {
    return staging_bytes_per_warp + parts_at_once * piece_quads * static_cast<u32>(sizeof(Quad));
  }
};

}  // namespace tilery
