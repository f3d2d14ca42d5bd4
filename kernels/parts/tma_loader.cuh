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
        first_row_(((is_a ? A::panel_rows : B::panel_rows) >> log2_sharers_) *
                   static_cast<int>(is_a ? cluster.place_n(rank) : cluster.place_m(rank))) {}

  TILERY_DEVICE void aim(const BatchShape& shape, Tile tile) {
    slice_ = input_.tma.first_slice + shape.offset(tile.batch, input_.tma.batch_stride_slices);
    const int index = is_a_ ? tile.m : tile.n;
    first_ = index * (is_a_ ? A::extent : B::extent);
    load_ = input_.loads[smaller(larger(index - input_.whole_tiles + 1, 0), 2)];
  }

  TILERY_DEVICE void prefetch(int k) const {
    TILERY_ROLLED
    for (int panel = 0; panel < panels(); ++panel) ptx::tma_prefetch_to_l2(map(panel), origin(panel, k));
  }

  TILERY_DEVICE void load(Stage& stage, int k, ptx::Mbarrier& landed) const {
    landed.arrive_and_expect(Stage::slabs * load_.bytes);
#pragma unroll
    for (int slab = 0; slab < Stage::slabs; ++slab)
      load_tile(stage.tile(is_a_, slab), k + slab * A::row_elements, landed);
  }

 private:
  using A = typename Stage::A;
  using B = typename Stage::B;

  TILERY_DEVICE void load_tile(u16* tile, int k, ptx::Mbarrier& landed) const {
    u16* const first = tile + first_row_ * A::row_elements;
#pragma unroll
    for (int panel = 0; panel < larger(A::panels, B::panels); ++panel) {
      if (panel == panels()) break;
      void* const to = first + panel * A::row_elements * A::row_elements;
      if (log2_sharers_ == 0) {
        ptx::tma_load(to, map(panel), origin(panel, k), landed, policy_);
      } else {
        ptx::tma_multicast(to, map(panel), origin(panel, k), landed, policy_, ranks_);
      }
    }
  }

  [[nodiscard]] TILERY_DEVICE bool k_major() const { return is_a_ ? A::k_major : B::k_major; }
  [[nodiscard]] TILERY_DEVICE int panels() const { return is_a_ ? A::panels : B::panels; }

  [[nodiscard]] TILERY_DEVICE int offset(int panel) const { return k_major() ? first_row_ : panel * A::row_elements; }

  [[nodiscard]] TILERY_DEVICE const TensorMap& map(int panel) const {
    return offset(panel) < load_.whole_extent ? input_.tma.map : input_.edge_map;
  }

  [[nodiscard]] TILERY_DEVICE ptx::BoxOrigin origin(int panel, int k) const {
    const int along = first_ + offset(panel);
    const int inside = along < input_.extent ? along : 0;
    return {.x = k_major() ? k : inside, .y = k_major() ? inside : k + first_row_, .z = slice_};
  }

  const InputParams& input_;
  bool is_a_;
  ptx::CachePolicy policy_;
  u32 log2_sharers_;
  u32 ranks_;
  int first_row_;
  TileLoad load_{};
  int first_ = 0;
  int slice_ = 0;
};

}  // namespace tilery
