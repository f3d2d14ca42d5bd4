// A warpgroup's loop over the K steps of one tile, for each way of multiplying.
#pragma once

#include "parts/band_mma.cuh"
#include "parts/core_mma.cuh"
#include "parts/decoding_mma.cuh"
#include "parts/fp8_decoding_mma.cuh"
#include "parts/promoting_mma.cuh"
#include "parts/sparse_mma.cuh"
#include "parts/tile_store.cuh"
#include "parts/trimming_ring.cuh"
#include "parts/warpgroup_mma.cuh"

namespace tilery {

/// Whether a tile's first panel leaves during its last MMA, which makes up for holding none. A scale for every
/// column leaves no registers for that.
TILERY_DEVICE constexpr bool stores_early(const GemmConfig& c) {
  return c.consumers == Consumers::cooperative && c.promotes && !c.has_records() && c.passes() > 1 &&
         c.scales != Scales::every_column && !is_costly(c.output, c.activation);
}

/// Leaves the last step running, and returns its stage.
template <GemmConfig C, class AnyRing, class Epilogue, class Turns>
TILERY_DEVICE u32 multiply(WarpgroupMma<C>& mma, auto& shared, AnyRing& ring, Epilogue& epilogue, Turns& turns,
                           int steps, int waiting_step) {
  u32 in_use = 0;
  int step = 0;
  TILERY_ROLLED
  do {
    const int steps_left = steps - 1 - step;
    if (C.consumers == Consumers::cooperative && step == waiting_step) turns.wait_for_first();
    const u32 next = ring.wait_full();
    mma.start(shared.stages[next], step > 0);
    mma.wait_previous();
    if (step > 0) ring.release(in_use);  // Not a scope guard: the MMA reads the stage after start() returns.
    in_use = next;
    epilogue.work_meanwhile(steps_left);
  } while (++step < steps);
  return in_use;
}

/// Likewise, unless it promotes. While one warpgroup waits between its steps, the tensor cores work for the other.
template <GemmConfig C, class Epilogue>
TILERY_DEVICE u32 multiply_sparse(SparseMma<C>& mma, auto& shared, auto& ring, Epilogue& epilogue, int steps) {
  u32 in_use = 0;
  int step = 0;
  TILERY_ROLLED
  do {
    const u32 next = ring.wait_full();
    mma.wait();
    if (step > 0) ring.release(in_use);
    mma.start(shared.stages[next], step);
    in_use = next;
    epilogue.work_meanwhile(steps - 1 - step);
  } while (++step < steps);
  if constexpr (C.promotes) {
    mma.wait();
    ring.release(in_use);
    mma.promote();
  }
  return in_use;
}

/// Leaves the last half of a step running, and returns its stage.
template <GemmConfig C, class Epilogue>
TILERY_DEVICE u32 decode_and_multiply(DecodingMma<C>& mma, auto& shared, auto& ring, Epilogue& epilogue, int steps) {
  u32 in_use = 0;
  u32 next = ring.wait_full();
  mma.fetch(shared.stages[next], 0);
  int step = 0;
  TILERY_ROLLED
  do {
    const int steps_left = steps - 1 - step;
    const u32 stage = next;
    mma.start(shared.stages[stage], 0, step > 0);
    mma.fetch(shared.stages[stage], 1);
    mma.wait_previous();
    if (step > 0) ring.release(in_use);
    mma.start(shared.stages[stage], 1, true);
    if (steps_left > 0) {
      next = ring.wait_full();
      mma.fetch(shared.stages[next], 0);
    }
    mma.wait_previous();
    in_use = stage;
    epilogue.work_meanwhile(steps_left);
  } while (++step < steps);
  return in_use;
}

/// How many halves of the next codes have registers while a step's MMAs run. Two tiles have next to none to spare, and
/// then gates or a table take some.
TILERY_DEVICE constexpr int early_halves(const GemmConfig& c) {
  if (c.tile_n == 192 && c.gates_rows) return 0;
  return c.tile_m == 256 && c.tile_n == 64 && c.grouped() ? 1 : 2;
}

template <GemmConfig C, class Epilogue>
TILERY_DEVICE void decode_and_promote(Fp8DecodingMma<C>& mma, auto& shared, auto& ring, Epilogue& epilogue, int steps) {
  u32 next = ring.wait_full();
  mma.fetch(shared.stages[next]);
  mma.decode();
  TILERY_ROLLED
  do {
    const u32 stage = next;
    mma.start(stage, 0);
    mma.fetch_scales(shared.stages[stage]);
    if (--steps > 0) next = ring.wait_full();
    mma.template fetch<0, early_halves(C)>(shared.stages[next]);
    if constexpr (C.passes() > 1) {
      mma.wait();
      mma.promote(0);
      mma.start(stage, 1);
    }
    epilogue.work_meanwhile(steps);
    mma.wait();
    if constexpr (early_halves(C) < 2) {
      mma.template fetch<early_halves(C), 2>(shared.stages[next]);
      ptx::sync_warp();
    }
    ring.release(stage);
    mma.promote(C.passes() - 1);
    mma.decode();  // The last step is decoded again: a branch would keep this from mixing with the additions.
  } while (steps > 0);
}

/// Of two passes, the first is final while the second still runs, and `near_end` may store it.
template <GemmConfig C, class AnyRing, class Epilogue, class NearEnd>
TILERY_DEVICE void multiply_and_promote(PromotingMma<C>& mma, auto& shared, AnyRing& ring, Epilogue& epilogue,
                                        const Work& work, int warp_row, NearEnd near_end) {
  u32 in_use = ring.wait_full();
  int step = 0;
  TILERY_ROLLED
  do {
    const int steps_left = work.steps() - 1 - step;
    mma.start(in_use);
    const TileScales<C, GemmSums<C>> scales{shared.scales[C.scales_each_step() ? in_use : 0], warp_row};
    mma.go_on(in_use, scales, step == 0);
    epilogue.work_meanwhile(steps_left);
    const auto finish_step = [&] {
      mma.wait();
      if constexpr (C.scales != Scales::every_column) ring.release(in_use);
      mma.promote(scales);
      if constexpr (C.scales == Scales::every_column) ring.release(in_use);
    };
    if (stores_early(C) && steps_left == 0) {
      near_end();
      return finish_step();
    }
    const u32 next = steps_left > 0 ? ring.wait_full() : 0;
    finish_step();
    in_use = next;
  } while (++step < work.steps());
}

/// For the ways of fp32 whose steps are so long that nothing need overlap them.
template <class Mma, class AnyRing, class Epilogue>
TILERY_DEVICE void add_steps(Mma& mma, AnyRing& ring, Epilogue& epilogue, int steps) {
  TILERY_ROLLED
  do {
    epilogue.work_meanwhile(--steps);
    mma.step(ring);
  } while (steps > 0);
}

/// The ring as the steps of one tile see it.
template <GemmConfig C, class AnyWork, class Ring>
TILERY_DEVICE decltype(auto) ring_for(const AnyWork& work, Ring& ring, auto& shared, u32 warp) {
  if constexpr (C.group_form == GroupForm::trimmed) {
    return TrimmingRing<C, Ring>{ring, shared.stages, work.entry, warp};
  } else {
    return ring;
  }
}

template <GemmConfig C>
using GemmMma =
    Either<C.has_records(), Either<C.sparse, SparseMma<C>, Either<C.promotes, Fp8DecodingMma<C>, DecodingMma<C>>>,
           Either<C.promotes, Either<C.has_planes(), BandMma<C>, PromotingMma<C>>,
                  Either<C.uses_cores(), CoreMma<C>, WarpgroupMma<C>>>>;

}  // namespace tilery
