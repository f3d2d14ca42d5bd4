#pragma once

#include "ptx/math.cuh"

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

  // Registers cannot be indexed at run time, so these branch. They let a loop over the values stay rolled, which keeps
  // the kernel small and quick to compile.
  template <int Count>
  TILERY_DEVICE void get(int run, float (&to)[Count]) const {
#pragma unroll
    for (int first = 0; first < size; first += Count) {
      if (first / Count == run) copy<Count>(to, values + first);
    }
  }

  template <int Count>
  TILERY_DEVICE void set(int run, const float (&from)[Count]) {
#pragma unroll
    for (int first = 0; first < size; first += Count) {
      if (first / Count == run) copy<Count>(values + first, from);
    }
  }

  template <int Count>
  TILERY_DEVICE static void copy(float* to, const float* from) {
#pragma unroll
    for (int i = 0; i < Count; ++i) to[i] = ptx::move(from[i]);
  }

  float values[size];
};

/// Where a warp's first patch lies in the output.
struct Corner {
  u32 batch;
  int row;
  int column;
};

}  // namespace tilery
