// GEMM on Hopper. Each persistent CTA has a warpgroup that loads tiles, and one to four that multiply.
#pragma once

#include "gemm/sm90_steps.cuh"
#include "parts/copy_loader.cuh"
#include "parts/end_scaling.cuh"
#include "parts/epilogue.cuh"
#include "parts/record_loader.cuh"
#include "parts/reducer.cuh"
#include "parts/scale_loader.cuh"
#include "parts/tma_loader.cuh"
#include "ptx/grid.cuh"

namespace tilery {

TILERY_DEVICE Scheduler my_work(const Sm90Params& p) {
  return {p.schedule, ptx::cluster_index(), ptx::cluster_count(), ptx::rank_in_cluster()};
}

/// For one thread, and for one input. A thread takes 150 clocks over a load, so one for both would hold up small tiles.
template <Sm90Config C, class InputLoader>
TILERY_DEVICE void load_input(const Sm90Params& p, Sm90Shared<C>& shared, u32 which, InputLoader loader) {
  Sm90Ring ring{shared.ring, p.stages, p.schedule.cluster()};
  const InputParams& input = p.inputs[which];

  bool first = true;
  for (const Work work : my_work(p)) {
    loader.aim(p.batch, work.tile);
    if (first) {
      // The earlier grid may still be writing the input, but it writes through L2, so it may be fetched that far.
      TILERY_ROLLED
      for (int k = work.k_first; k < smaller(work.k_end, work.k_first + input.head_start_steps); ++k)
        loader.prefetch(k * C.tile_k());
      if (!input.constant) ptx::wait_for_earlier_grids();
      first = false;
    }
    // The next grid gets its head start as this one drains.
    const int allowing_step = work.last && !input.constant ? larger(work.steps() - 1 - p.next_grid_lead_steps, 0) : -1;
    const PartFetcher<C.tile_m * C.tile_n / 4> earlier_part{p.reduction, p.schedule, work};
    TILERY_ROLLED
    for (int step = 0, k = work.k_first; step < work.steps(); ++step, k = work.after(k)) {
      const u32 stage = ring.wait_empty();
      loader.load(shared.stages[stage], k * C.tile_k(), ring.full(stage));
      if (step == allowing_step) ptx::allow_next_grid();
      if (which == 0) earlier_part.fetch(work.steps() - 1 - step);
    }
  }
  ring.drain();
}

template <Sm90Config C>
TILERY_DEVICE void load_by_tma(const Sm90Params& p, Sm90Shared<C>& shared, u32 which) {
  if constexpr (C.decodes()) {
    if (which == 0) return load_input(p, shared, 0, RecordLoader<C>{p.inputs[0]});
  }
  using Stage = typename Sm90Shared<C>::Stage;
  load_input(p, shared, which,
             TmaLoader<Stage>{p.inputs[which], which == 0, p.schedule.cluster(), ptx::rank_in_cluster()});
}

/// For a whole warpgroup.
template <Sm90Config C>
TILERY_DEVICE void load_by_copies(const Sm90Params& p, Sm90Shared<C>& shared) {
  using Stage = typename Sm90Shared<C>::Stage;
  Sm90Ring ring{shared.ring, p.stages, p.schedule.cluster()};
  CopyLoader<decltype(Stage::a)> a{p.inputs[0]};
  CopyLoader<decltype(Stage::b)> b{p.inputs[1]};

  ptx::wait_for_earlier_grids();
  for (const Work work : my_work(p)) {
    a.aim(p.batch, work.tile.batch, work.tile.m * C.tile_m);
    b.aim(p.batch, work.tile.batch, work.tile.n * C.tile_n);
    TILERY_ROLLED
    for (int step = 0, k = work.k_first; step < work.steps(); ++step, k = work.after(k)) {
      const u32 stage = ring.wait_empty();
      a.load(shared.stages[stage].a, k * C.tile_k());
      b.load(shared.stages[stage].b, k * C.tile_k());
      ring.full(stage).arrive_after_copies();
    }
  }
  ptx::allow_next_grid();
  ring.drain();
}

/// For a whole warp, and for one input.
template <Sm90Config C, int Which>
TILERY_DEVICE void load_scales(const Sm90Params& p, Sm90Shared<C>& shared) {
  const auto ring = [&] {
    if constexpr (C.scales_each_step()) {
      return Sm90Ring{shared.ring, p.stages, p.schedule.cluster()};
    } else {
      return Ring<1>{shared.tile_scales};
    }
  };
  ScaleLoader<C, Which == 0> loader{p.scales[Which], p.inputs[Which].extent, ring(), shared.scales};
  bool first = true;
  for (const Work work : my_work(p)) {
    loader.aim(p.batch, work.tile);
    if (first && !p.scales[Which].constant) {
      loader.prefetch(work);
      ptx::wait_for_earlier_grids();
    }
    first = false;
    loader.load(work);
  }
  loader.drain();
}

/// How many panels of a finished tile may wait in registers. In ping-pong the other warpgroup's MMAs already hide the
/// stores. A small tile has few. A warp that promotes has no time to spare between its MMAs, and one that decodes no
/// registers.
TILERY_DEVICE constexpr int held_panels(const Sm90Config& c) {
  const bool small = c.consumers == Consumers::single && c.accumulators() < 64;
  return c.consumers == Consumers::pingpong || small || c.promotes || c.decodes() ? 0 : most_held_panels;
}

template <Sm90Config C>
TILERY_DEVICE void consume(const Sm90Params& p, Sm90Shared<C>& shared, u32 warp) {
  using Sums = Sm90Sums<C>;
  constexpr bool cooperative = C.consumers == Consumers::cooperative;
  constexpr bool pingpong = C.consumers == Consumers::pingpong;
  constexpr bool finish_in_turn = cooperative && !C.promotes && !C.decodes();  // Those would idle the tensor cores.
  constexpr bool stores_plain = stores_early(C) || (cooperative && C.promotes && C.scales == Scales::at_end);
  const ClusterLayout& cluster = p.schedule.cluster();
  const u32 warp_in_tile = warp % C.warps_per_tile();
  const u32 group = warp / warpgroup_warps;
  const u32 group_row = group % C.groups_per_tile() * C.rows_per_group();
  const int warp_row = static_cast<int>(group_row + warp % warpgroup_warps * C.warp_rows);
  Sm90Ring ring{shared.ring, p.stages, cluster};
  EndScaling<C, Sums> scaling{shared.tile_scales, shared.scales[0], warp_row, p.end_scales};
  Turns<pingpong> turns{shared.turns, group};
  Epilogue<Sums, C.output, C.activation, held_panels(C)> epilogue{p.epilogue, p.batch, shared.staging[warp]};

  if (cluster.layers > 1 && warp == warp_in_tile)
    shared.layers.template find_route<Sums>(p.reduction, cluster, warp, shared.stages);
  for (const Work work : my_work(p)) {
    if (!turns.is_mine()) {
      ring.skip(work.steps());
      scaling.skip_tile();
      continue;
    }
    ptx::wait_for_earlier_grids();
    epilogue.begin({work.tile.batch, work.tile.m * C.tile_m + warp_row, work.tile.n * C.tile_n});
    turns.wait();
    Sm90Mma<C> mma{shared.stages, group_row};
    const int waiting_step = finish_in_turn && work.last && group == 1 ? work.steps() - p.lead_steps : -1;
    bool plain = false;
    const auto near_end = [&] {
      scaling.wait();
      plain = stores_plain && p.schedule.is_whole(work) && epilogue.is_plain();
      if (stores_early(C) && plain) scaling.template store<Panels::first>(mma.finish(), epilogue);
    };
    u32 in_use = 0;
    if constexpr (C.promotes && C.decodes()) {
      decode_and_promote(mma, shared, ring, epilogue, work.steps());
    } else if constexpr (C.promotes) {
      multiply_and_promote(mma, shared, ring, epilogue, work, warp_row, near_end);
    } else if constexpr (C.decodes()) {
      in_use = decode_and_multiply(mma, shared, ring, epilogue, work.steps());
    } else {
      in_use = multiply(mma, shared, ring, epilogue, turns, work.steps(), waiting_step);
    }
    if constexpr (!stores_early(C)) near_end();
    turns.pass();
    if (finish_in_turn && work.last) turns.finish_first();
    epilogue.prepare();
    Sums& sums = mma.finish();
    if constexpr (!C.promotes) ring.release(in_use);
    if (plain) {
      scaling.template store<stores_early(C) ? Panels::rest : Panels::all>(sums, epilogue);
      scaling.release();
      continue;
    }
    scaling.apply(sums);
    scaling.release();
    const auto combine = [&] {
      if (cluster.layers > 1)
        return shared.layers.combine(p.reduction, cluster, warp_in_tile, shared.stages, sums, epilogue.inside());
      return epilogue.inside() &&
             Reducer<Sums, C.warps_per_tile()>{p.reduction, p.schedule, work, warp_in_tile}.combine(sums);
    };
    bool finishes = p.schedule.is_whole(work);
    if (!finishes) {
      if constexpr (C.promotes) sums.cross();
      finishes = combine();
      if constexpr (C.promotes) sums.cross();
    }
    if (finishes) {
      epilogue.store(sums, work.last);
    } else {
      epilogue.skip();
    }
  }
  epilogue.drain();
}

template <Sm90Config C>
TILERY_DEVICE void sm90_gemm(const Sm90Params& p) {
  static_assert(sizeof(Sm90Shared<C>) == C.shared_bytes(C.max_stages));
  auto& shared = ptx::dynamic_shared<Sm90Shared<C>>();
  const u32 warp = ptx::warp_index();
  constexpr bool by_tma = C.loader == Loader::tma;
  constexpr int scale_arrivals = ScaleLoader<C, true>::arrivals + ScaleLoader<C, false>::arrivals;

  // An SM that was the last to finish the previous GEMM starts this one late, so all warps share in the setting up.
  if (ptx::elect_one()) {
    if (warp < warpgroup_warps) {
      Sm90Ring::init<warpgroup_warps>(shared.ring, p.schedule.cluster(), warp,
                                      (by_tma ? 2 : warpgroup_threads) + (C.scales_each_step() ? scale_arrivals : 0),
                                      C.warps_per_tile());
    } else if (warp == warpgroup_warps) {
      shared.turns.init();
      shared.layers.init(p.schedule.cluster().layers);
    } else if (warp == warpgroup_warps + 1) {
      if constexpr (C.scales == Scales::at_end)
        Ring<1>::init<1>(shared.tile_scales, ClusterLayout{}, 0, scale_arrivals, C.warps_per_tile());
      if (p.epilogue.d_lines != Lines::none) ptx::prefetch_tensor_map(p.epilogue.d_tma.map);
    } else if (by_tma && warp < 2 * warpgroup_warps && (!C.decodes() || warp % 2 == 1)) {
      ptx::prefetch_tensor_map(p.inputs[warp % 2].tma.map);
    }
    ptx::publish_mbarriers();
  }
  ptx::sync_warp();
  ptx::cluster_arrive_relaxed();
  ptx::cluster_wait();

  constexpr bool trade_registers = C.consumer_groups() > 1;
  if (warp < warpgroup_warps) {
    if constexpr (trade_registers) ptx::shrink_registers<C.loader_registers()>();
    if constexpr (!by_tma) {
      load_by_copies<C>(p, shared);
    } else if (warp < 2) {
      if (ptx::elect_one()) load_by_tma<C>(p, shared, warp);
    } else if constexpr (C.scales != Scales::none) {
      if (warp == 2) load_scales<C, 0>(p, shared);
      if (warp == 3) load_scales<C, 1>(p, shared);
    }
  } else {
    if constexpr (trade_registers) ptx::grow_registers<C.consumer_registers()>();
    consume<C>(p, shared, warp - warpgroup_warps);
  }
}

}  // namespace tilery
