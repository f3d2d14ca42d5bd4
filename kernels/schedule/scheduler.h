// Which CTA computes which tile, and in what order. Integer code only, for the host and the device.
#pragma once

#include "schedule/divider.h"

namespace tilery {

/// A tile, and the steps along K that one CTA takes over it. A cluster at the edge of the matrix has tiles that lie
/// wholly outside; their CTAs still work, since the others count on their share of the loads.
struct Work {
  u32 batch;
  int tile_m;
  int tile_n;
  int k_begin;
  int k_end;
};

/// The CTAs of a cluster take a block of neighbouring tiles. Ranks run along M first.
struct ClusterLayout {
  u32 log2_m = 0;
  u32 log2_n = 0;

  [[nodiscard]] TILERY_HOST_DEVICE u32 size_m() const { return 1U << log2_m; }
  [[nodiscard]] TILERY_HOST_DEVICE u32 size_n() const { return 1U << log2_n; }
  [[nodiscard]] TILERY_HOST_DEVICE u32 place_m(u32 rank) const { return rank & (size_m() - 1); }
  [[nodiscard]] TILERY_HOST_DEVICE u32 place_n(u32 rank) const { return rank >> log2_m; }

  /// A bit for each rank that needs the same rows of A as this one.
  [[nodiscard]] TILERY_HOST_DEVICE u32 ranks_sharing_a(u32 rank) const {
    u32 ranks = 0;
    TILERY_ROLLED
    for (u32 n = 0; n < size_n(); ++n) ranks |= 1U << (n << log2_m);
    return ranks << place_m(rank);
  }

  /// A bit for each rank that needs the same columns of B.
  [[nodiscard]] TILERY_HOST_DEVICE u32 ranks_sharing_b(u32 rank) const {
    return ((1U << size_m()) - 1) << (place_n(rank) << log2_m);
  }
};

struct TileCounts {
  u32 batch;
  u32 m;
  u32 n;
  int k_steps;
};

/// Numbers the blocks of tiles, one block for each cluster at a time. They are cut into bands `swizzle` blocks wide
/// that run in the raster direction, so that the blocks in flight share their operands in L2. Every other band runs
/// backwards, and so begins with operands that are still there.
class Schedule {
 public:
  Schedule() = default;
  /// There must be at least one tile, and fewer than 2^31 blocks.
  TILERY_HOST_DEVICE Schedule(TileCounts tiles, ClusterLayout cluster, Raster raster, u32 swizzle)
      : cluster_(cluster), raster_(raster), k_steps_(tiles.k_steps) {
    const u32 blocks_m = ceil_div(tiles.m, cluster.size_m());
    const u32 blocks_n = ceil_div(tiles.n, cluster.size_n());
    const u32 across = raster == Raster::along_m ? blocks_n : blocks_m;
    const u32 width = smaller(swizzle, across);
    band_length_ = raster == Raster::along_m ? blocks_m : blocks_n;
    blocks_ = tiles.batch * blocks_m * blocks_n;
    blocks_per_matrix_ = Divider(blocks_m * blocks_n);
    blocks_per_band_ = Divider(width * band_length_);
    last_band_ = (across - 1) / width;
    band_width_ = Divider(width);
    last_band_width_ = Divider(across - last_band_ * width);
  }

  [[nodiscard]] TILERY_HOST_DEVICE u32 blocks() const { return blocks_; }
  [[nodiscard]] TILERY_HOST_DEVICE const ClusterLayout& cluster() const { return cluster_; }

  [[nodiscard]] TILERY_HOST_DEVICE Work work(u32 block, u32 rank) const {
    const auto [batch, in_matrix] = blocks_per_matrix_.divide(block);
    const auto [band, in_band] = blocks_per_band_.divide(in_matrix);
    const Divider width = band == last_band_ ? last_band_width_ : band_width_;
    const auto [step, lane] = width.divide(in_band);
    const u32 along = band % 2 == 0 ? step : band_length_ - 1 - step;
    const u32 across = band * band_width_.divisor() + lane;
    const u32 block_m = raster_ == Raster::along_m ? along : across;
    const u32 block_n = raster_ == Raster::along_m ? across : along;
    return {.batch = batch,
            .tile_m = static_cast<int>((block_m << cluster_.log2_m) + cluster_.place_m(rank)),
            .tile_n = static_cast<int>((block_n << cluster_.log2_n) + cluster_.place_n(rank)),
            .k_begin = 0,
            .k_end = k_steps_};
  }

 private:
  ClusterLayout cluster_;
  Raster raster_ = Raster::along_n;
  int k_steps_ = 0;
  u32 blocks_ = 0;
  u32 band_length_ = 0;
  u32 last_band_ = 0;
  Divider blocks_per_matrix_;
  Divider blocks_per_band_;
  Divider band_width_;
  Divider last_band_width_;
};

/// The work of one persistent CTA, as a range: its cluster takes every `cluster_count`-th block.
class Scheduler {
 public:
  struct End {};

  TILERY_HOST_DEVICE Scheduler(const Schedule& schedule, u32 cluster_index, u32 cluster_count, u32 rank)
      : schedule_(&schedule), block_(cluster_index), stride_(cluster_count), rank_(rank) {}

  [[nodiscard]] TILERY_HOST_DEVICE Scheduler begin() const { return *this; }
  [[nodiscard]] TILERY_HOST_DEVICE static End end() { return {}; }
  TILERY_HOST_DEVICE bool operator!=(End /*unused*/) const { return block_ < schedule_->blocks(); }
  TILERY_HOST_DEVICE Work operator*() const { return schedule_->work(block_, rank_); }
  TILERY_HOST_DEVICE void operator++() { block_ += stride_; }

 private:
  const Schedule* schedule_;
  u32 block_;
  u32 stride_;
  u32 rank_;
};

}  // namespace tilery
