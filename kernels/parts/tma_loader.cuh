#pragma once

#include "parts/operand_tile.cuh"
#include "ptx/tma.cuh"
#include "tilery/scheduler.h"

namespace tilery {

/// Loads the tiles of A or of B, from one thread. Which of them is a run-time value, so that both threads share their
/// code. The CTAs of a cluster that need the same tile each load a slice of every panel's rows, for all of them.
///
/// TMA is slow to fill in zeros past the last row of A or column of B, and no result there is ever stored. So a box at
/// the edge is cut short, and one beyond it loads from the start instead. Every sharer loads something, as that is what
/// keeps the others from running a round ahead.
template <class Stage>
class TmaLoader {
 public:
  TILERY_DEVICE TmaLoader(const InputParams& input, bool is_a, const ClusterLayout& cluster, u32 rank)
      : input_(input),
        is_a_(is_a),
        policy_(input.evict_first ? ptx::CachePolicy::evict_first : ptx::CachePolicy::normal),
        log2_sharers_(is_a ? cluster.log2_n : cluster.log2_m),
        ranks_(is_a ? cluster.ranks_sharing_a(rank) : cluster.ranks_sharing_b(rank)),
        slice_rows_((is_a ? A::panel_rows : B::panel_rows) >> log2_sharers_),
        first_row_(slice_rows_ * static_cast<int>(is_a ? cluster.place_n(rank) : cluster.place_m(rank))) {}

  TILERY_DEVICE void aim(const BatchShape& shape, Tile tile) {
    slice_ = input_.tma.first_slice + shape.offset(tile.batch, input_.tma.batch_stride_slices);
    first_ = is_a_ ? tile.m * A::extent : tile.n * B::extent;
    int rows = 0;
    TILERY_ROLLED
    for (int row = 0; row < slice_rows_ << log2_sharers_; row += slice_rows_)
      rows += is_whole(row) ? slice_rows_ : input_.edge_rows;
    bytes_ = rows * panels() * panel_row_bytes;
    map_ = is_whole(first_row_) || !input_.has_edge_map ? &input_.tma.map : &input_.edge_map;
  }

  TILERY_DEVICE void prefetch(int k) const {
    TILERY_ROLLED
    for (int panel = 0; panel < panels(); ++panel) ptx::tma_prefetch_to_l2(*map_, origin(panel, k));
  }

  TILERY_DEVICE void load(Stage& stage, int k, ptx::Mbarrier& landed) const {
    landed.arrive_and_expect(bytes_);
    u16* const first = (is_a_ ? stage.a.elements[0][0] : stage.b.elements[0][0]) + first_row_ * A::row_elements;
#pragma unroll
    for (int panel = 0; panel < larger(A::panels, B::panels); ++panel) {
      if (panel == panels()) break;
      void* const to = first + panel * A::row_elements * A::row_elements;
      if (log2_sharers_ == 0) {
        ptx::tma_load(to, *map_, origin(panel, k), landed, policy_);
      } else {
        ptx::tma_multicast(to, *map_, origin(panel, k), landed, policy_, ranks_);
      }
    }
  }

 private:
  using A = decltype(Stage::a);
  using B = decltype(Stage::b);

  [[nodiscard]] TILERY_DEVICE bool k_major() const { return is_a_ ? A::k_major : B::k_major; }
  [[nodiscard]] TILERY_DEVICE int panels() const { return is_a_ ? A::panels : B::panels; }

  /// For the slice that begins at this row of the tile.
  [[nodiscard]] TILERY_DEVICE bool is_whole(int row) const {
    return !k_major() || first_ + row + slice_rows_ <= input_.extent;
  }

  [[nodiscard]] TILERY_DEVICE ptx::BoxOrigin origin(int panel, int k) const {
    const int along = first_ + (k_major() ? first_row_ : panel * A::row_elements);
    const int inside = along < input_.extent ? along : 0;
    return {.x = k_major() ? k : inside, .y = k_major() ? inside : k + first_row_, .z = slice_};
  }

  const InputParams& input_;
  bool is_a_;
  ptx::CachePolicy policy_;
  u32 log2_sharers_;
  u32 ranks_;
  int slice_rows_;
  int first_row_;
  const TensorMap* map_ = nullptr;
  u32 bytes_ = 0;  // What one step brings to this CTA, from all sharers.
  int first_ = 0;
  int slice_ = 0;
};

}  // namespace tilery
