// The order in which tiles are visited.
#pragma once

#include "tilery/enums.h"
#include "tilery/schedule/divider.h"

namespace tilery {

/// The CTAs of a cluster take a block of neighbouring tiles. Ranks run along M first, then along N, and then through
/// the layers, each of which takes its own part of K for the same block.
struct ClusterLayout {
  u32 log2_m = 0;  // At most 3.
  u32 log2_n = 0;
  u32 layers = 1;

  [[nodiscard]] TILERY_HOST_DEVICE u32 size_m() const { return 1U << log2_m; }
  [[nodiscard]] TILERY_HOST_DEVICE u32 size_n() const { return 1U << log2_n; }
  [[nodiscard]] TILERY_HOST_DEVICE u32 tiles() const { return 1U << (log2_m + log2_n); }
  [[nodiscard]] TILERY_HOST_DEVICE u32 ctas() const { return tiles() * layers; }

  [[nodiscard]] TILERY_HOST_DEVICE u32 place(u32 rank) const { return rank & (tiles() - 1); }
  [[nodiscard]] TILERY_HOST_DEVICE u32 place_m(u32 rank) const { return rank & (size_m() - 1); }
  [[nodiscard]] TILERY_HOST_DEVICE u32 place_n(u32 rank) const { return place(rank) >> log2_m; }
  [[nodiscard]] TILERY_HOST_DEVICE u32 layer(u32 rank) const { return rank >> (log2_m + log2_n); }

  /// A bit for each rank that needs the same tiles of A as this one.
  [[nodiscard]] TILERY_HOST_DEVICE u32 ranks_sharing_a(u32 rank) const {
    constexpr u64 every_1st_2nd_4th_8th = 0x0101'1111'5555'ffff;
    const u32 ranks = static_cast<u32>(every_1st_2nd_4th_8th >> 16 * log2_m) & ((1U << tiles()) - 1);
    return ranks << (rank - (place_n(rank) << log2_m));
  }

  /// A bit for each rank that needs the same tiles of B.
  [[nodiscard]] TILERY_HOST_DEVICE u32 ranks_sharing_b(u32 rank) const {
    return ((1U << size_m()) - 1) << (rank - place_m(rank));
  }
};

struct TileCounts {
  u32 batch;
  u32 m;
  u32 n;
};

struct Tile {
  u32 batch;
  int m;
  int n;
};

/// Numbers the blocks of tiles. They are cut into bands `swizzle` blocks wide that run in the raster direction, so that
/// the blocks in flight share their operands in L2. Every other band runs backwards, and so begins with operands that
/// are still there.
class TileOrder {
 public:
  TileOrder() = default;
  /// There must be at least one tile, and fewer than 2^31 blocks.
  TILERY_HOST_DEVICE TileOrder(TileCounts tiles, ClusterLayout cluster, Raster raster, u32 swizzle)
      : cluster_(cluster), raster_(raster) {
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

  /// A block at the edge of the matrix has tiles that lie wholly outside.
  [[nodiscard]] TILERY_HOST_DEVICE Tile tile(u32 block, u32 rank) const {
    const auto [batch, in_matrix] = blocks_per_matrix_.divide(block);
    const auto [band, in_band] = blocks_per_band_.divide(in_matrix);
    const Divider width = band == last_band_ ? last_band_width_ : band_width_;
    const auto [step, lane] = width.divide(in_band);
    const u32 along = band % 2 == 0 ? step : band_length_ - 1 - step;
    const u32 across = band * band_width_.divisor() + lane;
    const u32 block_m = raster_ == Raster::along_m ? along : across;
    const u32 block_n = raster_ == Raster::along_m ? across : along;
    return {.batch = batch,
            .m = static_cast<int>((block_m << cluster_.log2_m) + cluster_.place_m(rank)),
            .n = static_cast<int>((block_n << cluster_.log2_n) + cluster_.place_n(rank))};
  }

 private:
  ClusterLayout cluster_;
  Raster raster_ = Raster::along_n;
  u32 blocks_ = 0;
  u32 band_length_ = 0;
  u32 last_band_ = 0;
  Divider blocks_per_matrix_;
  Divider blocks_per_band_;
  Divider band_width_;
  Divider last_band_width_;
};

}  // namespace tilery
