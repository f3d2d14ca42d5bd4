#pragma once

#include "base.h"

namespace tilery {

/// One warp's share of a tile, in registers: patches of 16 rows by 64 columns. In each patch, value 4j + 2h + e of
/// lane l is row l / 4 + 8h, column 8j + 2 (l % 4) + e. A warpgroup's four warps lie one below the other, so a warp's
/// second row of patches is 64 rows below its first.
template <int PatchRows, int PatchColumns>
struct Accumulator {
  static constexpr int patch_height = 16;
  static constexpr int patch_width = 64;
  static constexpr int patch_values = patch_height * patch_width / warp_threads;
  static constexpr int patches = PatchRows * PatchColumns;
  static constexpr int columns = PatchColumns * patch_width;
  static constexpr int size = patches * patch_values;

  TILERY_DEVICE static int first_row(int patch) { return patch / PatchColumns * warpgroup_warps * patch_height; }
  TILERY_DEVICE static int first_column(int patch) { return patch % PatchColumns * patch_width; }

  float values[size];
};

/// Where a warp's first patch lies in the output.
struct Corner {
  u32 batch;
  int row;
  int column;
};

}  // namespace tilery
