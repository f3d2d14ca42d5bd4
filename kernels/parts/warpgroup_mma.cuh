#pragma once

#include "gemm/sm90_config.h"
#include "parts/accumulator.cuh"
#include "ptx/tma.cuh"
#include "ptx/wgmma.cuh"

namespace tilery {

/// One warpgroup's product for one tile.
template <Sm90Config C>
class WarpgroupMma {
 public:
  using Sums = Accumulator<C.rows_per_group() / C.mma_m, C.tile_n>;

  TILERY_DEVICE explicit WarpgroupMma(u32 first_row) : first_row_(first_row) {}

  /// Starts one K step. The stage is read after this returns, until a later wait. A tile's first step does not
  /// `accumulate`: it overwrites the sums, which saves clearing them.
  template <class Stage>
  TILERY_DEVICE void start(const Stage& stage, bool accumulate) {
    static_assert(C.tile_k == 64);
    // TMA and wgmma see memory alike, but cp.async writes as a thread does.
    if constexpr (C.loader == Loader::cp_async) ptx::fence_async_proxy();
    ptx::wgmma_fence();
    ptx::wgmma<Sums::strips, C.tile_n, C.input, !C.a_k_major, !C.b_k_major>(
        sums_.values, stage.a.descriptor(first_row_), stage.b.descriptor(0), accumulate);
    ptx::wgmma_commit();
  }

  /// Waits for every step but the latest.
  TILERY_DEVICE void wait_previous() { ptx::wgmma_wait<1>(); }

  TILERY_DEVICE Sums& finish() {
    ptx::wgmma_wait<0>();
#pragma unroll
    for (int i = 0; i < Sums::size; ++i) ptx::pin(sums_.values[i]);
    return sums_;
  }

 private:
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1209
  Sums sums_;
#else
  Sums sums_{};  // If the first MMA reads registers that nothing wrote, an older NVRTC serialises all of them.
#endif
  u32 first_row_;
};

}  // namespace tilery
