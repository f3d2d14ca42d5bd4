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

/// Loads one operand's tiles, from one thread. Each sharer loads its slice of every panel's rows for all of them.
///
/// Rows past the end of a K-major operand are mostly not loaded: what the stage holds there only reaches results that
/// are never stored. But every sharer loads something, as that is what keeps the others from running a round ahead.
template <class Tile>
class TmaLoader {
 public:
  TILERY_DEVICE TmaLoader(const InputParams& input, Sharers sharers)
      : input_(input),
        sharers_(sharers),
        policy_(ptx::cache_policy(input.read_once)),
        first_row_(static_cast<int>((Tile::panel_rows >> sharers.log2_count) * sharers.my_place)) {}

  /// `first` is the tile's first row of A, or column of B.
  TILERY_DEVICE void aim(const BatchShape& shape, u32 batch, int first) {
    slice_ = input_.tma.first_slice + shape.offset(batch, input_.tma.batch_stride_slices);
    first_ = first;
    if constexpr (Tile::k_major) {
      const u32 rows = larger(smaller(input_.extent - first, Tile::panel_rows), 0);
      const u32 whole_slices = (rows << sharers_.log2_count) / Tile::panel_rows;
      const u32 edge_slices = (1U << sharers_.log2_count) - whole_slices;
      map_ = sharers_.my_place < whole_slices || !input_.has_edge_map ? &input_.tma.map : &input_.edge_map;
      bytes_ = (whole_slices * (Tile::panel_rows >> sharers_.log2_count) + edge_slices * input_.edge_rows) *
               panel_row_bytes;
    }
  }

  /// What one step brings to this CTA, from all sharers.
  [[nodiscard]] TILERY_DEVICE u32 bytes() const { return bytes_; }

  TILERY_DEVICE void load(Tile& tile, int k, ptx::Mbarrier& landed) {
    if (loaded_ahead_ > 0) {
      --loaded_ahead_;
    } else {
      start(tile, k, landed);
    }
  }

  /// While the earlier grid still runs. It may be writing an operand that is not constant, but it writes through L2,
  /// so that may be fetched that far. `tile` is null if the ring is full.
  TILERY_DEVICE void load_ahead(Tile* tile, int k, ptx::Mbarrier& landed) {
    if (input_.constant && tile != nullptr) {
      start(*tile, k, landed);
      ++loaded_ahead_;
      return;
    }
#pragma unroll
    for (int panel = 0; panel < Tile::panels; ++panel) ptx::tma_prefetch_to_l2(*map_, origin(panel, k));
  }

 private:
  TILERY_DEVICE void start(Tile& tile, int k, ptx::Mbarrier& landed) const {
#pragma unroll
    for (int panel = 0; panel < Tile::panels; ++panel) {
      void* to = tile.elements[panel][first_row_];
      if (sharers_.log2_count == 0) {
        ptx::tma_load(to, *map_, origin(panel, k), landed, policy_);
      } else {
        ptx::tma_multicast(to, *map_, origin(panel, k), landed, policy_, sharers_.ranks);
      }
    }
  }

  [[nodiscard]] TILERY_DEVICE ptx::BoxOrigin origin(int panel, int k) const {
    if constexpr (Tile::k_major) return {.x = k, .y = first_ + first_row_, .z = slice_};
    return {.x = first_ + panel * Tile::row_elements, .y = k + first_row_, .z = slice_};
  }

  const InputParams& input_;
  Sharers sharers_;
  ptx::CachePolicy policy_;
  int first_row_;
  const TensorMap* map_ = &input_.tma.map;
  u32 bytes_ = sizeof(Tile);
  int first_ = 0;
  int slice_ = 0;
  int loaded_ahead_ = 0;
};

}  // namespace tilery
