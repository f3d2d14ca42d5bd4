#pragma once

#include "parts/fragment.cuh"
#include "parts/fragment_pipeline.cuh"
#include "parts/stages.cuh"
#include "parts/warpgroup_mma.cuh"
#include "ptx/doubles.cuh"
#include "ptx/memory.cuh"

namespace tilery {

/// What a `PipelinedMma` does, for fp64, which ldmatrix cannot load. A quarter of a step takes two units of 16 bytes
/// from each line, four units apart, so that the 16 lanes which are served together use all banks.
///
/// A lane loads one value at a time. Two would take shared memory just as long, and lie in the wrong registers for
/// Hopper's MMA: ptxas then moves four for each.
template <GemmConfig C>
class DoubleMma {
 public:
  using Sums = GemmSums<C>;

  TILERY_DEVICE DoubleMma(const TilesStage<C>* stages, u32 first_row, u32 first_column)
      : a_(address(&stages->a, first_row + ptx::warp_index() % warpgroup_warps * Sums::strip_rows)),
        b_(address(&stages->b, first_column)) {}

  template <class Meanwhile>
  TILERY_DEVICE void step(u32 stage, Meanwhile meanwhile) {
    pipeline_.step([&](Fragments& to, int piece) { load(to, stage * u32{sizeof(TilesStage<C>)}, piece); }, meanwhile,
                   [&](const Fragments& of) { multiply(of); });
  }

  TILERY_DEVICE Sums& finish() {
    multiply(pipeline_.last());
    return sums_;
  }

 private:
  static constexpr int quarters = 4;
  static constexpr int unit_bytes = sizeof(Doubles);
  static constexpr int blocks = Sums::columns / 8;

  struct Fragments {
    double a[Sums::strips][2];
    double b[blocks];
  };

  /// Of this lane's first value, among the 8 lines from `first` on.
  TILERY_DEVICE static u32 address(const void* tile, u32 first) {
    const u32 in_quad = ptx::lane_index() % 4;
    return ptx::settled(ptx::shared_address(tile) + (first + lane_row()) * panel_row_bytes +
                        (in_quad / 2 * quarters ^ lane_row()) * unit_bytes + in_quad % 2 * u32{sizeof(double)});
  }

  TILERY_DEVICE void load(Fragments& to, u32 stage_offset_bytes, int quarter) const {
    const u32 a = (a_ ^ quarter * unit_bytes) + stage_offset_bytes;
    const u32 b = (b_ ^ quarter * unit_bytes) + stage_offset_bytes;
#pragma unroll
    for (int i = 0; i < 2 * Sums::strips; ++i)
      to.a[i / 2][i % 2] = ptx::load_shared_double(a + (i / 2 * Sums::strip_distance + i % 2 * 8) * panel_row_bytes);
#pragma unroll
    for (int block = 0; block < blocks; ++block) to.b[block] = ptx::load_shared_double(b + block * swizzle_atom_bytes);
  }

  TILERY_DEVICE void multiply(const Fragments& of) {
#pragma unroll
    for (int i = 0; i < Sums::strips * blocks; ++i)
      ptx::double_mma(sums_.values + Sums::index(i / blocks, i % blocks * 8), of.a[i / blocks], of.b[i % blocks]);
  }

  Sums sums_{};
  FragmentPipeline<Fragments, quarters> pipeline_;
  u32 a_;  // This lane's addresses in the first stage.
  u32 b_;
};

}  // namespace tilery
