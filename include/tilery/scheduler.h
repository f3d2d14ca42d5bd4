// Which CTA computes which part of which tile, and in what order. Integer code only, for the host and the device.
#pragma once

#include "tilery/schedule/partition.h"
#include "tilery/schedule/tile_order.h"

namespace tilery {

/// A tile, and the steps along K that one CTA takes over it: never none. If the tile lies outside the matrix, its CTA
/// still works, since the rest of the cluster counts on its share of the loads.
struct Work {
  Tile tile;
  int k_begin;
  int k_end;
  int k_first;  // Starting here and wrapping round keeps the CTA in step with those that load the same operands.
  u32 share;    // These two are for `TileSchedule::parts`.
  u32 block_in_group;
  bool last;  // Of this CTA.

  [[nodiscard]] TILERY_HOST_DEVICE int steps() const { return k_end - k_begin; }
  [[nodiscard]] TILERY_HOST_DEVICE int after(int k) const { return k + 1 < k_end ? k + 1 : k_begin; }
};

/// The parts into which a block is cut. They are numbered from the end of K, whose worker tends to finish last.
struct BlockParts {
  u32 count;
  u32 meeting_point;  // Below `Partition::meeting_points()`, and different for each block that has several parts.
  u32 top_slot;
  u32 bottom_slot;
  u32 slot_stride;

  /// Where a part's sums may wait: below `Partition::slots()`, and different for all parts of all such blocks.
  [[nodiscard]] TILERY_HOST_DEVICE u32 slot(u32 part) const {
    return part + 1 == count ? bottom_slot : top_slot - part * slot_stride;
  }
};

/// All that a kernel needs to find its work. Make it on the host and pass it by value.
class TileSchedule {
 public:
  TileSchedule() = default;
  /// If the cluster has layers, the partition is `split_k` into as many parts, with a worker for each block.
  TILERY_HOST_DEVICE TileSchedule(const TileOrder& order, KSteps k, const Partition& partition)
      : order_(order), k_(k), partition_(partition), groups_(larger(partition.groups, 1U)), grains_(k.grains()) {
    const u32 grains = partition.blocks_per_group * k.grains();
    short_share_ = Divider(grains / partition.shares_per_group);
    long_share_ = Divider(short_share_.divisor() + 1);
    long_shares_ = grains % partition.shares_per_group;
  }

  [[nodiscard]] TILERY_HOST_DEVICE const TileOrder& order() const { return order_; }
  [[nodiscard]] TILERY_HOST_DEVICE const ClusterLayout& cluster() const { return order_.cluster(); }
  [[nodiscard]] TILERY_HOST_DEVICE const Partition& partition() const { return partition_; }

  [[nodiscard]] TILERY_HOST_DEVICE bool is_whole(const Work& work) const {
    return work.steps() == static_cast<int>(k_.count);
  }

  /// For work that is not whole.
  [[nodiscard]] TILERY_HOST_DEVICE BlockParts parts(const Work& work) const {
    return parts(work.block_in_group, groups_.divide(work.share).remainder);
  }
  [[nodiscard]] TILERY_HOST_DEVICE u32 part_number(const Work& work) const {
    return share_at((work.block_in_group + 1) * grains_.divisor() - 1) - groups_.divide(work.share).quotient;
  }

  /// For a pass over the `Partition::cut_blocks()`. Some of them may be in one part.
  [[nodiscard]] TILERY_HOST_DEVICE BlockParts parts_of_cut_block(u32 index) const {
    const auto [block_in_group, group] = groups_.divide(index);
    return parts(block_in_group, group);
  }
  [[nodiscard]] TILERY_HOST_DEVICE Tile tile_of_cut_block(u32 index, u32 rank) const {
    return order_.tile(partition_.first_block + partition_.whole_blocks + index, rank);
  }

 private:
  friend class Scheduler;

  [[nodiscard]] TILERY_HOST_DEVICE u32 first_grain(u32 share) const {
    return share * short_share_.divisor() + smaller(share, long_shares_);
  }

  [[nodiscard]] TILERY_HOST_DEVICE u32 share_at(u32 grain) const {
    const u32 if_long = long_share_.divide(grain).quotient;
    return if_long < long_shares_ ? if_long : short_share_.divide(grain - long_shares_).quotient;
  }

  [[nodiscard]] TILERY_HOST_DEVICE BlockParts parts(u32 block_in_group, u32 group) const {
    const u32 bottom = share_at(block_in_group * grains_.divisor());
    const u32 top = share_at((block_in_group + 1) * grains_.divisor() - 1);
    const u32 meeting_point = bottom * groups_.divisor() + group;
    return {.count = top - bottom + 1,
            .meeting_point = meeting_point,
            .top_slot = top * groups_.divisor() + group,
            .bottom_slot = partition_.slots() - partition_.shares() + meeting_point,
            .slot_stride = groups_.divisor()};
  }

  TileOrder order_;
  KSteps k_;
  Partition partition_;
  Divider groups_;
  Divider grains_;       // Of a block.
  Divider short_share_;  // In grains.
  Divider long_share_;
  u32 long_shares_ = 0;  // They come first in their group.
};

/// The work of one persistent CTA, as a range. Whole blocks and then shares are numbered through, and its cluster takes
/// every `cluster_count`-th.
///
/// A share is walked from its last block to its first. So all workers set out from K = 0 together and arrive at the end
/// of K together, and the early part of a block is ready long before the worker that has the late part needs it.
class Scheduler {
 public:
  struct End {};

  TILERY_HOST_DEVICE Scheduler(const TileSchedule& schedule, u32 cluster_index, u32 cluster_count, u32 rank)
      : schedule_(&schedule),
        item_(cluster_index + schedule.cluster().layer(rank) * cluster_count),
        stride_(cluster_count * schedule.cluster().layers),
        rank_(rank) {}

  [[nodiscard]] TILERY_HOST_DEVICE Scheduler begin() const { return *this; }
  [[nodiscard]] TILERY_HOST_DEVICE static End end() { return {}; }
  TILERY_HOST_DEVICE bool operator!=(End /*unused*/) const {
    return item_ < schedule_->partition_.whole_blocks + schedule_->partition_.shares();
  }

  TILERY_HOST_DEVICE Work operator*() {
    const TileSchedule& s = *schedule_;
    Work work{};
    work.k_end = static_cast<int>(s.k_.count);
    work.share = item_ - s.partition_.whole_blocks;
    u32 block = item_;
    more_ = false;
    if (item_ >= s.partition_.whole_blocks) {
      const auto [share, group] = s.groups_.divide(work.share);
      const u32 first = s.first_grain(share);
      const auto [last_block, last_grain] = s.grains_.divide(s.first_grain(share + 1) - 1);
      work.block_in_group = last_block - blocks_done_;
      const u32 origin = work.block_in_group * s.grains_.divisor();
      const u32 share_end = smaller((last_grain + 1) * s.k_.multiple, s.k_.count);
      work.k_first = work.k_begin = static_cast<int>((larger(first, origin) - origin) * s.k_.multiple);
      if (blocks_done_ == 0) {
        work.k_end = static_cast<int>(share_end);
      } else if (work.k_begin == 0 && share_end < s.k_.count) {
        work.k_first = static_cast<int>(share_end);
      }
      block = s.partition_.whole_blocks + work.block_in_group * s.groups_.divisor() + group;
      more_ = origin > first;
    }
    work.last = !more_ && item_ + stride_ >= s.partition_.whole_blocks + s.partition_.shares();
    work.tile = s.order_.tile(s.partition_.first_block + block, rank_);
    return work;
  }

  /// Only after the current work was read.
  TILERY_HOST_DEVICE void operator++() {
    blocks_done_ = more_ ? blocks_done_ + 1 : 0;
    if (!more_) item_ += stride_;
  }

 private:
  const TileSchedule* schedule_;
  u32 item_;
  u32 stride_;
  u32 rank_;
  u32 blocks_done_ = 0;  // Of the current share.
  bool more_ = false;    // The share has another block after the current one.
};

}  // namespace tilery
