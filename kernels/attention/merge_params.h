// How the host describes the two kernels that merge attention over parts of the keys.
#pragma once

#include "parts/attention_params.h"

namespace tilery {

struct MergedRows {
  static constexpr int threads = 128;
  static constexpr int warps = threads / warp_threads;
  static constexpr int lane_columns = 4;
  static constexpr int warp_columns = lane_columns * warp_threads;

  ResultParams result;
  u32 count;
  Divider heads;  // They count fastest, and then the tokens.
  Divider tokens;
  bool whole_vectors;  // A lane's columns are dense and aligned, in all tensors.
};

struct MergePartsParams {
  MergedRows rows;
  PartParams parts;
  Divider v_tiles;
  Divider pieces;  // Of `warp_columns`, in a tile.
  u32 warps;       // Of the grid.
};

struct MergePairParams {
  MergedRows rows;
  HeadTensor outs[2];
  HeadTensor lses[2];
};

}  // namespace tilery
