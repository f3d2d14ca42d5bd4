// Adds up a tile whose K is shared by the layers of a cluster. Each warp deals only with the same warp of the others.
#pragma once

#include "parts/accumulator.cuh"
#include "ptx/atomic.cuh"
#include "ptx/grid.cuh"
#include "ptx/mbarrier.cuh"
#include "tilery/scheduler.h"

namespace tilery {

/// Lives in shared memory, and serves one tile. The layers take turns to finish a warp's rows: the others are numbered
/// on from that one, and send their sums to its inbox.
template <int Warps>
class ClusterReducer {
 public:
  TILERY_DEVICE void init(u32 layers) {
    rings_free_.init(layers * Warps);
#pragma unroll
    for (int warp = 0; warp < Warps; ++warp) received_[warp].init(1);
  }

  /// For each warp, before its MMAs: after them, these few hundred clocks would add to the kernel's time.
  template <class Sums>
  TILERY_DEVICE void find_route(const ReductionParams& params, const ClusterLayout& cluster, u32 warp, void* ring) {
    constexpr u32 part_bytes = sizeof(Sums) * warp_threads;
    const u32 rank = ptx::rank_in_cluster();
    const u32 others = cluster.layers - 1;
    const auto [turn, finisher] = params.layers.divide(warp);
    const u32 mine = params.layers.divide(cluster.layer(rank) + cluster.layers - finisher).remainder;
    const u32 finishing_rank = finisher * cluster.tiles() + cluster.place(rank);
    const u32 offset = params.inbox_offset_bytes + (turn * others + larger(mine, 1U) - 1) * part_bytes;
    if (ptx::elect_one()) {
      routes_[warp] = {.parts_to_add = mine == 0 ? others : 0,
                       .from_offset = offset,
                       .to = ptx::in_rank(static_cast<char*>(ring) + offset, finishing_rank),
                       .barrier = ptx::in_rank(&received_[warp], finishing_rank)};
      if (mine == 0) received_[warp].arrive_and_expect(others * part_bytes);
    }
    ptx::sync_warp();
  }

  /// True for the one warp that now has the whole sums. `inside` is false, in all layers alike, if nothing of them is
  /// in the matrix.
  template <class Sums>
  TILERY_DEVICE bool combine(const ReductionParams& params, const ClusterLayout& cluster, u32 warp, const void* ring,
                             Sums& sums, bool inside) {
    const Route route = routes_[warp];
    if (params.inbox_offset_bytes == 0) wait_for_rings(cluster);
    if (!inside) return false;
    u32 parts = ptx::uniform(route.parts_to_add);
    if (parts == 0) {
      const u32 to = route.to + ptx::lane_index() * sizeof(Quad);
#pragma unroll
      for (int i = 0; i < Sums::quads; ++i)
        ptx::store_remotely(to + i * warp_threads * sizeof(Quad), sums.values + 4 * i, route.barrier);
      return false;
    }
    const Quad* from = reinterpret_cast<const Quad*>(static_cast<const char*>(ring) + route.from_offset);
    received_[warp].wait(0);
    TILERY_ROLLED
    do {
      sums.add(from + ptx::lane_index());
      from += Sums::quads * warp_threads;
    } while (--parts > 0);
    return true;
  }

 private:
  struct alignas(16) Route {
    u32 parts_to_add;  // None, if the warp sends its sums.
    u32 from_offset;
    u32 to;
    u32 barrier;
  };

  /// A cluster barrier would do as well, but its fence takes most of a microsecond.
  TILERY_DEVICE void wait_for_rings(const ClusterLayout& cluster) {
    if (ptx::lane_index() < cluster.layers)
      rings_free_.arrive_in(ptx::lane_index() * cluster.tiles() + cluster.place(ptx::rank_in_cluster()));
    rings_free_.wait(0);
  }

  ptx::Mbarrier rings_free_;
  ptx::Mbarrier received_[Warps];
  Route routes_[Warps];
};

}  // namespace tilery
