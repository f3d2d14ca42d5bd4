#pragma once

#include "parts/operands.h"
#include "ptx/tma.cuh"

namespace tilery {

/// The CTAs of a cluster that need the same tile of an operand.
struct Sharers {
  u32 log2_count;
  u32 my_place;
  u32 ranks;
};

/// Loads one operand's tiles, from one thread. Each sharer loads its part of every panel's rows for all of them.
template <class Tile>
class TmaLoader {
 public:
  TILERY_DEVICE TmaLoader(const TmaMatrix& matrix, Sharers sharers)
      : matrix_(matrix),
        sharers_(sharers),
        first_row_(static_cast<int>((Tile::panel_rows >> sharers.log2_count) * sharers.my_place)) {}

  /// `first` is the tile's first row of A, or column of B.
  TILERY_DEVICE void aim(const BatchShape& shape, u32 batch, int first) {
    slice_ = matrix_.first_slice + shape.offset(batch, matrix_.batch_stride_slices);
    first_ = first;
  }

  TILERY_DEVICE void load(Tile& tile, int k, ptx::Mbarrier& landed) const {
#pragma unroll
    for (int panel = 0; panel < Tile::panels; ++panel) {
      void* to = tile.elements[panel][first_row_];
      if (sharers_.log2_count == 0) {
        ptx::tma_load(to, matrix_.map, origin(panel, k), landed);
      } else {
        ptx::tma_multicast(to, matrix_.map, origin(panel, k), landed, sharers_.ranks);
      }
    }
  }

  TILERY_DEVICE void prefetch(int k) const {
#pragma unroll
    for (int panel = 0; panel < Tile::panels; ++panel) ptx::tma_prefetch_to_l2(matrix_.map, origin(panel, k));
  }

 private:
  [[nodiscard]] TILERY_DEVICE ptx::BoxOrigin origin(int panel, int k) const {
    if constexpr (Tile::k_major) return {.x = k, .y = first_ + first_row_, .z = slice_};
    return {.x = first_ + panel * Tile::row_elements, .y = k + first_row_, .z = slice_};
  }

  const TmaMatrix& matrix_;
  Sharers sharers_;
  int first_row_;
  int first_ = 0;
  int slice_ = 0;
};

}  // namespace tilery
