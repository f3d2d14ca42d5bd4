// Where a role of the Hopper GEMM gets its work: from a fixed schedule or, for groups, from a queue.
#pragma once

#include "gemm/sm90_shared.cuh"
#include "parts/reducer.cuh"

namespace tilery {

struct GroupWork : Work {
  TableEntry entry;
};

template <Sm90Config C, bool Warp>
class GroupScheduler {
 public:
  TILERY_DEVICE explicit GroupScheduler(WorkQueue& queue) : reader_(queue), entry_(reader_.next()) {}

  [[nodiscard]] TILERY_DEVICE GroupScheduler begin() const { return *this; }
  [[nodiscard]] TILERY_DEVICE static Scheduler::End end() { return {}; }
  TILERY_DEVICE bool operator!=(Scheduler::End /*unused*/) const { return entry_.steps > 0; }
  TILERY_DEVICE void operator++() { entry_ = reader_.next(); }

  TILERY_DEVICE GroupWork operator*() const {
    const auto first = static_cast<int>(static_cast<u32>(entry_.k) / C.tile_k());
    return {{.k_begin = first, .k_end = first + entry_.steps, .k_first = first}, entry_};
  }

 private:
  QueueReader<Warp> reader_;
  TableEntry entry_;
};

/// For a whole warp, or for one thread.
template <Sm90Config C, bool Warp = true>
TILERY_DEVICE auto my_work(const Sm90Params& p, Sm90Shared<C>& shared) {
  if constexpr (C.grouped()) {
    ptx::wait_for_earlier_grids();
    return GroupScheduler<C, Warp>{shared.queue};
  } else {
    return Scheduler{p.schedule, ptx::cluster_index(), ptx::cluster_count(), ptx::rank_in_cluster()};
  }
}

template <Sm90Config C>
TILERY_DEVICE Corner corner_of(const Sm90Params& /*p*/, const Work& work) {
  return {.batch = work.tile.batch, .row = work.tile.m * C.tile_m, .column = work.tile.n * C.tile_n};
}

template <Sm90Config C>
TILERY_DEVICE ClusterLayout cluster_of(const Sm90Params& p, const GroupWork& work) {
  return C.may_turn() && work.entry.turned ? ClusterLayout{.log2_m = 1} : p.schedule.cluster();
}

template <Sm90Config C>
TILERY_DEVICE Corner corner_of(const Sm90Params& p, const GroupWork& work) {
  const ClusterLayout cluster = cluster_of<C>(p, work);
  const TableEntry& entry = work.entry;
  return {.batch = {entry.group, entry.shift},
          .row = entry.row + static_cast<int>(cluster.place_m(ptx::rank_in_cluster())) * C.tile_m,
          .column = entry.column + static_cast<int>(cluster.place_n(ptx::rank_in_cluster())) * C.tile_n};
}

template <Sm90Config C, class AnyWork>
TILERY_DEVICE const OperandParams& operands_of(const Sm90Params& p, const AnyWork& work) {
  if constexpr (C.group_form == GroupForm::listed) {
    return p.listed[work.entry.group];
  } else {
    return p;
  }
}

TILERY_DEVICE bool is_whole(const Sm90Params& p, const Work& work) { return p.schedule.is_whole(work); }
TILERY_DEVICE bool is_whole(const Sm90Params& /*p*/, const GroupWork& work) { return work.entry.parts == 1; }

TILERY_DEVICE Part part_of(const Sm90Params& p, const Work& work) {
  return {.among = p.schedule.parts(work), .number = p.schedule.part_number(work)};
}

TILERY_DEVICE Part part_of(const Sm90Params& /*p*/, const GroupWork& work) {
  const u32 first = work.entry.first_slot;
  const u32 count = work.entry.parts;
  return {
      {.count = count, .meeting_point = first, .top_slot = first + count - 1, .bottom_slot = first, .slot_stride = 1},
      work.entry.part};
}

}  // namespace tilery
