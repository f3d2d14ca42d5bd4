// Brings together the sums of a tile whose K was cut. Each warp deals only with the same warp of the other parts.
#pragma once

#include "parts/operands.h"
#include "ptx/atomic.cuh"
#include "ptx/grid.cuh"
#include "ptx/thread.cuh"
#include "tilery/scheduler.h"

namespace tilery {

/// Every kind of reduction is: decide where my sums go, if anywhere; put them there; learn whether I finish the tile;
/// add what others have put. So the code that touches all of the accumulators exists once.
template <class Sums, int Warps>
class Reducer {
 public:
  /// `ring` is the memory of the stages, which a cluster's only tile leaves free.
  TILERY_DEVICE Reducer(const ReductionParams& params, const TileSchedule& schedule, const Work& work, u32 warp,
                        void* ring)
      : kind_(params.kind), parts_(schedule.parts(work)), mine_(schedule.part_number(work)) {
    const ClusterLayout& cluster = schedule.cluster();
    const u32 rank = ptx::rank_in_cluster();
    const u32 in_block = cluster.place(rank) * Warps + warp;
    const u32 block_warps = cluster.tiles() * Warps;
    counter_ = params.counters + parts_.meeting_point * block_warps + in_block;
    slots_ = params.slots + in_block * warp_quads + ptx::lane_index();
    slot_quads_ = block_warps * warp_quads;
    if (kind_ == Reduction::cluster) {
      // The layers take turns to finish a warp's rows. The others are numbered on from that one, and fill its ring.
      const u32 finisher = warp % cluster.layers;
      const u32 inbox = warp / cluster.layers * (cluster.layers - 1);
      mine_ = (cluster.layer(rank) + cluster.layers - finisher) % cluster.layers;
      parts_ = {.count = cluster.layers,
                .top_slot = inbox + cluster.layers - 1,
                .bottom_slot = inbox,
                .slot_stride = 1};
      slots_ = ptx::in_rank(static_cast<Quad*>(ring), finisher * cluster.tiles() + cluster.place(rank)) +
               ptx::lane_index();
      slot_quads_ = warp_quads;
    }
  }

  /// True for the one warp that now has the whole sums. `inside` is false, for all parts alike, if nothing of them is
  /// in the matrix.
  TILERY_DEVICE bool combine(Sums& sums, bool inside) {
    if (kind_ != Reduction::cluster && !inside) return false;
    const bool gives = must_give();
    if (gives) give(sums);
    if (!finishes(gives)) return false;
    bool afresh = mine_ == parts_.count;
    u32 part = mine_ == 0 ? 1 : 0;
    TILERY_ROLLED
    do {
      add(sums, part, afresh);
      afresh = false;
      part += part + 1 == mine_ ? 2 : 1;
    } while (part < parts_.count);
    return true;
  }

 private:
  static constexpr int quads = Sums::size / 4;
  static constexpr int warp_quads = quads * warp_threads;
  static constexpr u32 one_given = 1 << 16;  // An unordered counter has tickets in its low half.

  [[nodiscard]] TILERY_DEVICE Quad* slot(u32 part) const { return slots_ + parts_.slot(part) * slot_quads_; }

  TILERY_DEVICE u32 count(u32 amount) const {
    ptx::sync_warp();
    u32 before = 0;
    if (ptx::lane_index() == 0) before = ptx::fetch_add(counter_, amount);
    ptx::sync_warp();
    return ptx::uniform(before);
  }

  [[nodiscard]] TILERY_DEVICE u32 peek() const {
    const u32 value = ptx::load_acquire(counter_);
    ptx::sync_warp();
    return ptx::uniform(value);
  }

  TILERY_DEVICE bool must_give() {
    switch (kind_) {
      case Reduction::cluster: ptx::sync_cluster(); return mine_ != 0;
      case Reduction::ordered: return !may_keep_own() || peek() + 1 != parts_.count;
      case Reduction::unordered: return !takes_last_ticket();
      case Reduction::separate: break;
    }
    return true;
  }

  /// The sum runs in the order of the parts, so the bits never vary. Only the first two of them commute.
  [[nodiscard]] TILERY_DEVICE bool may_keep_own() const { return mine_ < 2; }

  /// The first to come stores its sums, the next ones add theirs, and the last takes the total. They wait only for
  /// warps that have a ticket, and so are running.
  TILERY_DEVICE bool takes_last_ticket() {
    const u32 ticket = count(1) % one_given;
    const bool last = ticket + 1 == parts_.count;
    const u32 needed = last ? ticket : smaller(ticket, 1U);
    while (peek() / one_given < needed) {
    }
    adds_atomically_ = ticket > 0;
    parts_ = {.count = 2, .top_slot = parts_.meeting_point, .bottom_slot = parts_.meeting_point};
    mine_ = 0;
    return last;
  }

  /// Of ordered parts, whichever comes last finishes. Nobody waits: a peer may not be resident yet when another stream
  /// holds SMs.
  TILERY_DEVICE bool finishes(bool gave) {
    if (kind_ == Reduction::cluster) ptx::sync_cluster();
    if (kind_ == Reduction::cluster || kind_ == Reduction::separate) return !gave;
    if (gave) {
      const bool ordered = kind_ == Reduction::ordered;
      if (count(ordered ? 1 : one_given) + 1 != parts_.count || !ordered) return false;
      if (!may_keep_own()) mine_ = parts_.count;
    }
    if (ptx::lane_index() == 0) ptx::store_relaxed(counter_, 0);
    return true;
  }

  TILERY_DEVICE void give(const Sums& sums) const {
    Quad* const to = slot(mine_);
#pragma unroll
    for (int i = 0; i < quads; ++i) ptx::store_or_add(adds_atomically_, to + i * warp_threads, sums.values + 4 * i);
  }

  TILERY_DEVICE void add(Sums& sums, u32 part, bool afresh) const {
    const Quad* const from = slot(part);
#pragma unroll
    for (int i = 0; i < quads; ++i) {
      const Quad quad = from[i * warp_threads];
#pragma unroll
      for (int j = 0; j < 4; ++j) ptx::add_or_set(sums.values[4 * i + j], quad.values[j], afresh);
    }
  }

  Reduction kind_;
  BlockParts parts_;
  u32 mine_;
  u32* counter_;
  Quad* slots_;
  u32 slot_quads_;
  bool adds_atomically_ = false;
};

}  // namespace tilery
