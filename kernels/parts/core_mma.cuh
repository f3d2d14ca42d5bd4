#pragma once

#include "parts/fragment.cuh"
#include "parts/stages.cuh"
#include "parts/warpgroup_mma.cuh"
#include "ptx/doubles.cuh"

namespace tilery {

/// One warpgroup's product for one tile of fp32 or fp64, by fused multiply-adds in the order of K. A thread has the
/// same sums as from a tensor core, so all that follows is shared.
template <GemmConfig C>
class CoreMma {
 public:
  using Sums = GemmSums<C>;

  template <class Stage>
  TILERY_DEVICE CoreMma(const Stage* stages, u32 first_row)
      : stages_(stages),
        row_(first_row + ptx::warp_index() % warpgroup_warps * Sums::strip_rows + lane_row()),
        column_(lane_column()) {
    sums_.clear();
  }

  /// Adds one step, and releases its stage.
  template <class AnyRing>
  TILERY_DEVICE void step(AnyRing& ring) {
    const u32 stage = ring.wait_full();
    TILERY_ROLLED
    for (u32 quad = 0; quad < panel_row_bytes / sizeof(Quad); ++quad) add(stages_[stage], quad);
    ptx::sync_warp();
    ring.release(stage);
  }

  TILERY_DEVICE Sums& finish() { return sums_; }

 private:
  using Vector = typename Sums::Vector;

  /// 16 bytes of K in one line of a tile. Lines that are a multiple of 8 `further` have the same swizzle.
  template <class Tile>
  TILERY_DEVICE static Vector load(const Tile& tile, u32 line, int further, u32 quad) {
    return reinterpret_cast<const Vector*>(tile.elements[0][line + further])[quad ^ line % 8];
  }

  TILERY_DEVICE void add(const TilesStage<C>& stage, u32 quad) {
    constexpr int rows = 2 * Sums::strips;
    Vector a[rows];
#pragma unroll
    for (int row = 0; row < rows; ++row)
      a[row] = load(stage.a, row_, row / 2 * Sums::strip_distance + row % 2 * 8, quad);
#pragma unroll
    for (int column = 0; column < C.tile_n; column += 8) {
      const Vector b[] = {load(stage.b, column_, column, quad), load(stage.b, column_ + 1, column, quad)};
#pragma unroll
      for (int k = 0; k < Sums::vector_values; ++k) {
#pragma unroll
        for (int i = 0; i < 2 * rows; ++i) {
          auto& sum = sums_.values[Sums::index(i / 4, column) + i % 4];
          sum = ptx::fma(a[i / 2].values[k], b[i % 2].values[k], sum);
        }
      }
    }
  }

  const TilesStage<C>* stages_;
  u32 row_;  // This and the next are those of the thread's first sum.
  u32 column_;
  Sums sums_;
};

}  // namespace tilery
