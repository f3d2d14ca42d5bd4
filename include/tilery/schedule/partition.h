// How blocks of tiles, and their steps along K, are dealt out to workers. A worker is a cluster of CTAs.
#pragma once

#include "tilery/schedule/integers.h"

namespace tilery {

/// K is cut only after a `multiple` of steps, so that a kernel can keep a block of scales or a sparse group in one
/// piece. So many steps are a grain; the last grain may be short.
struct KSteps {
  u32 count = 1;
  u32 multiple = 1;

  [[nodiscard]] TILERY_HOST_DEVICE u32 grains() const { return ceil_div(count, multiple); }
};

/// One description serves every schedule. From `first_block` on, `whole_blocks` are each done by one worker. The blocks
/// that follow are dealt round `groups` groups. In each group the grains of its blocks are laid end to end, and cut
/// into shares that differ by a grain at most. All groups are cut alike, so that neighbouring workers are at the same K
/// of neighbouring blocks, and share their operands in L2.
///
/// A group must have at least as many grains as shares, and fewer than 2^31.
struct Partition {
  u32 workers = 1;
  u32 first_block = 0;
  u32 whole_blocks = 0;
  u32 groups = 0;
  u32 blocks_per_group = 1;
  u32 shares_per_group = 1;

  [[nodiscard]] TILERY_HOST_DEVICE u32 cut_blocks() const { return groups * blocks_per_group; }
  [[nodiscard]] TILERY_HOST_DEVICE u32 shares() const { return groups * shares_per_group; }

  /// A share may end one block and begin another, unless its group has only one block.
  [[nodiscard]] TILERY_HOST_DEVICE u32 slots() const { return blocks_per_group > 1 ? 2 * shares() : shares(); }
  /// An upper bound on the blocks that are in several parts.
  [[nodiscard]] TILERY_HOST_DEVICE u32 meeting_points() const { return blocks_per_group > 1 ? shares() : groups; }

  TILERY_HOST_DEVICE static Partition data_parallel(u32 blocks, u32 most_workers) {
    return {.workers = smaller(blocks, most_workers), .whole_blocks = blocks};
  }

  /// Every block in `splits` parts, at most one for each grain.
  TILERY_HOST_DEVICE static Partition split_k(u32 blocks, u32 splits, u32 most_workers) {
    return {.workers = smaller(blocks * splits, most_workers), .groups = blocks, .shares_per_group = splits};
  }

  /// After `whole_waves`, what is left is shared evenly among as many workers as can have `least_steps` each.
  TILERY_HOST_DEVICE static Partition stream_k(u32 blocks, KSteps k, u32 most_workers, u32 whole_waves,
                                               u32 least_steps) {
    if (u64{whole_waves} * most_workers >= blocks) return data_parallel(blocks, most_workers);
    const u32 whole = whole_waves * most_workers;
    const u32 streamed = blocks - whole;
    const u64 worthwhile = u64{streamed} * k.grains() / ceil_div(larger(least_steps, 1U), k.multiple);
    const auto sharers = static_cast<u32>(smaller<u64>(larger<u64>(worthwhile, 1), most_workers));
    const u32 groups = count_groups(streamed, sharers);
    return {.workers = whole > 0 ? most_workers : sharers / groups * groups,
            .whole_blocks = whole,
            .groups = groups,
            .blocks_per_group = streamed / groups,
            .shares_per_group = sharers / groups};
  }

 private:
  /// A share that lies inside one block is in step with no other, so those are worth a few idle workers to group.
  TILERY_HOST_DEVICE static u32 count_groups(u32 blocks, u32 workers) {
    constexpr u32 most_blocks_per_group = 8;
    constexpr u32 workers_per_idle_one = 16;
    for (u32 each = 1; blocks < workers && each <= most_blocks_per_group; ++each) {
      if (blocks % each == 0 && workers % (blocks / each) * workers_per_idle_one <= workers) return blocks / each;
    }
    while (blocks != 0) {  // The greatest common divisor leaves none idle.
      const u32 rest = workers % blocks;
      workers = blocks;
      blocks = rest;
    }
    return workers;
  }
};

}  // namespace tilery
