#pragma once

#include "parts/promoted_sums.cuh"
#include "parts/stages.cuh"
#include "ptx/thread.cuh"

namespace tilery {

/// One warpgroup's product for one tile, if each value has been split into three planes of bf16. Each band counts
/// 2^8 times less than the one before it.
///
/// The tensor cores truncate, so they never add band 0 to the others. Its products have 16 bits, and alone it is nearly
/// exact. While a warpgroup scales or adds, they work for the other. A is held in registers, as each plane serves up to
/// three bands.
template <GemmConfig C>
class BandMma {
 public:
  using Sums = GemmSums<C>;

  TILERY_DEVICE BandMma(const PlanesStage<C>* stages, u32 first_row)
      : a_row_(ptx::shared_address(
            stages->a[0].elements[0][first_row + ptx::warp_index() % warpgroup_warps * Sums::strip_rows +
                                     ptx::lane_index() % Sums::strip_rows])),
        b_(stages->b[0].descriptor(0), sizeof *stages) {
    sums_.clear();
  }

  /// Adds one step, and releases its stage.
  template <class AnyRing>
  TILERY_DEVICE void step(AnyRing& ring) {
    const u32 stage = ring.wait_full();
    TILERY_ROLLED
    for (int k = 0; k < C.tile_k(); k += C.promotion_interval) {
      load_a(stage, k);
      TILERY_ROLLED
      for (int column = 0; column < C.tile_n; column += pass_columns) {
        sum_bands_from<1>(stage, k, column);
        add([](float value, float sum) { return plus_lower_bands(sum, value); });
        multiply<0>(stage, k, column, /*accumulate=*/false);
        add([](float value, float sum) { return sum + value; });
        rotate_sums();
      }
    }
    ring.release(stage);
  }

  TILERY_DEVICE Sums& finish() { return sums_; }

 private:
  static_assert(Sums::strips == 1);
  static constexpr int mma_k = 16;
  static constexpr int fragments = C.promotion_interval / mma_k;
  // Where warps load the fragments of B, ptxas keeps those of all planes from one band to the next. For more columns,
  // or with the passes unrolled, it spills.
  static constexpr int pass_columns = C.portable ? 32 : C.tile_n;
  static constexpr int pass_values = pass_columns / 2;

  TILERY_DEVICE void load_a(u32 stage, int k) {
    constexpr u32 unit_bytes = 16;
    const u32 lane = ptx::lane_index();
#pragma unroll
    for (int i = 0; i < split_planes * fragments; ++i) {
      const int plane = split_planes - 1 - i / fragments;  // The last is needed first.
      const u32 unit = (k + i % fragments * mma_k) * sizeof(u16) / unit_bytes + lane / Sums::strip_rows;
      const u32 tile_bytes = stage * sizeof(PlanesStage<C>) + plane * C.tile_m * panel_row_bytes;
      ptx::load_matrices<false>(a_row_ + tile_bytes + (unit ^ lane % 8) * unit_bytes, a_[plane][i % fragments]);
    }
  }

  /// In the units of that band.
  template <int Band>
  TILERY_DEVICE void sum_bands_from(u32 stage, int k, int column) {
    constexpr bool is_last = Band == bands(C.precision) - 1;
    if constexpr (!is_last) {
      sum_bands_from<Band + 1>(stage, k, column);
#pragma unroll
      for (int i = 0; i < pass_values; ++i) part_[i] *= plane_weight;
    }
    multiply<Band>(stage, k, column, !is_last);
  }

  /// Over one interval. It waits for the result.
  template <int Band>
  TILERY_DEVICE void multiply(u32 stage, int k, int column, bool accumulate) {
    ptx::pin(part_);
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < products_in(Band) * fragments; ++i) {
      const int plane = first_plane(Band) + i / fragments;
      const u64 b = b_.at(stage, (Band - plane) * C.tile_n + column, (k + i % fragments * mma_k) * sizeof(u16));
      ptx::wgmma_from_registers<pass_columns, bf16, bf16>(part_, a_[plane][i % fragments], b, accumulate || i > 0);
    }
    ptx::wgmma_commit();
    wait_for_mma(part_);
  }

  template <class Add>
  TILERY_DEVICE void add(Add plus) {
#pragma unroll
    for (int i = 0; i < pass_values; ++i) {
      sums_.values[i] = plus(part_[i], sums_.values[i]);
      ptx::pin(sums_.values[i]);  // Or the additions would sink below the next MMA, which overwrites what they read.
    }
  }

  /// Brings those of the next pass to the front.
  TILERY_DEVICE void rotate_sums() {
    const Sums before = sums_;
#pragma unroll
    for (int i = 0; i < Sums::size; ++i) sums_.values[i] = before.values[(i + pass_values) % Sums::size];
  }

  Sums sums_;
  float part_[pass_values] TILERY_OVERWRITTEN;
  u32 a_[split_planes][fragments][4];
  u32 a_row_;  // The address of the one that this lane names to a load of matrices, in the first plane and stage.
  StageDescriptor b_;
};

}  // namespace tilery
