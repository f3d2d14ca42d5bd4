// GEMM on Hopper. Each persistent CTA has a warpgroup that loads tiles, and one or two that multiply.
#pragma once

#include "gemm/sm90_config.h"
#include "parts/copy_loader.cuh"
#include "parts/epilogue.cuh"
#include "parts/operand_tile.cuh"
#include "parts/reducer.cuh"
#include "parts/ring.cuh"
#include "parts/tma_loader.cuh"
#include "parts/turns.cuh"
#include "parts/warpgroup_mma.cuh"
#include "ptx/grid.cuh"

namespace tilery {

using Sm90Ring = Ring<Sm90Config::max_stages>;

template <Sm90Config C>
struct Sm90Shared {
  struct Stage {
    OperandTile<C.tile_m, C.a_k_major> a;
    OperandTile<C.tile_n, C.b_k_major> b;
  };

  RingBarriers<C.max_stages> ring;
  TurnBarriers turns;
  Staging staging[C.consumer_groups() * warpgroup_warps];
  Stage stages[C.max_stages];  // The launch provides only as many as it uses.
};

TILERY_DEVICE Scheduler my_work(const Sm90Params& p) {
  return {p.schedule, ptx::cluster_index(), ptx::cluster_count(), ptx::rank_in_cluster()};
}

/// For one thread.
template <Sm90Config C>
TILERY_DEVICE void load_by_tma(const Sm90Params& p, Sm90Shared<C>& shared, Sm90Ring ring) {
  using Stage = typename Sm90Shared<C>::Stage;
  const ClusterLayout& cluster = p.schedule.cluster();
  const u32 rank = ptx::rank_in_cluster();
  TmaLoader<decltype(Stage::a)> a{p.a, {cluster.log2_n, cluster.place_n(rank), cluster.ranks_sharing_a(rank)}};
  TmaLoader<decltype(Stage::b)> b{p.b, {cluster.log2_m, cluster.place_m(rank), cluster.ranks_sharing_b(rank)}};

  bool first = true;
  for (const Work work : my_work(p)) {
    a.aim(p.batch, work.tile.batch, work.tile.m * C.tile_m);
    b.aim(p.batch, work.tile.batch, work.tile.n * C.tile_n);
    if (first) {
      TILERY_ROLLED
      for (int step = 0, k = work.k_first; step < smaller(work.steps(), p.head_start_steps); ++step, k = work.after(k)) {
        const bool fits = step < static_cast<int>(ring.stages());
        const u32 stage = fits ? step : 0;
        a.load_ahead(fits ? &shared.stages[stage].a : nullptr, k * C.tile_k, ring.full(stage));
        b.load_ahead(fits ? &shared.stages[stage].b : nullptr, k * C.tile_k, ring.full(stage));
      }
      ptx::wait_for_earlier_grids();
      if (p.yields_early) ptx::allow_next_grid();
      first = false;
    }
    TILERY_ROLLED
    for (int step = 0, k = work.k_first; step < work.steps(); ++step, k = work.after(k)) {
      const u32 stage = ring.wait_empty();
      ring.full(stage).arrive_and_expect(a.bytes() + b.bytes());
      a.load(shared.stages[stage].a, k * C.tile_k, ring.full(stage));
      b.load(shared.stages[stage].b, k * C.tile_k, ring.full(stage));
    }
  }
  ptx::allow_next_grid();
  ring.drain();
}

/// For a whole warpgroup.
template <Sm90Config C>
TILERY_DEVICE void load_by_copies(const Sm90Params& p, Sm90Shared<C>& shared, Sm90Ring ring) {
  using Stage = typename Sm90Shared<C>::Stage;
  CopyLoader<decltype(Stage::a)> a{p.a};
  CopyLoader<decltype(Stage::b)> b{p.b};

  ptx::wait_for_earlier_grids();
  ptx::allow_next_grid();
  for (const Work work : my_work(p)) {
    a.aim(p.batch, work.tile.batch, work.tile.m * C.tile_m);
    b.aim(p.batch, work.tile.batch, work.tile.n * C.tile_n);
    TILERY_ROLLED
    for (int step = 0, k = work.k_first; step < work.steps(); ++step, k = work.after(k)) {
      const u32 stage = ring.wait_empty();
      a.load(shared.stages[stage].a, k * C.tile_k);
      b.load(shared.stages[stage].b, k * C.tile_k);
      ring.full(stage).arrive_after_copies();
    }
  }
  ring.drain();
}

template <Sm90Config C>
TILERY_DEVICE void consume(const Sm90Params& p, Sm90Shared<C>& shared, Sm90Ring ring, u32 warp) {
  using Sums = typename WarpgroupMma<C>::Sums;
  constexpr bool pingpong = C.consumers == Consumers::pingpong;
  constexpr int held_panels = pingpong || Sums::size > 128 ? 0 : 4;  // In ping-pong the other warpgroup's MMAs already hide the stores.
  const u32 group = warp / warpgroup_warps;
  const u32 group_row = group % C.groups_per_tile() * C.rows_per_group();
  const int warp_row = static_cast<int>(group_row + warp % warpgroup_warps * C.warp_rows);
  WarpgroupMma<C> mma{group_row};
  Turns<pingpong> turns{shared.turns, group};
  Epilogue<Sums, C.output, C.activation, held_panels> epilogue{p.epilogue, p.batch, shared.staging[warp]};

  ptx::wait_for_earlier_grids();
  for (const Work work : my_work(p)) {
    if (!turns.take()) {
      ring.skip(work.steps());
      continue;
    }
    epilogue.begin({work.tile.batch, work.tile.m * C.tile_m + warp_row, work.tile.n * C.tile_n});
    u32 in_use = 0;
    TILERY_ROLLED
    for (int step = 0; step < work.steps(); ++step) {
      const u32 next = ring.wait_full();
      mma.start(shared.stages[next], step > 0);
      mma.wait_previous();
      if (step > 0) ring.release(in_use);  // Not a scope guard: the MMA reads the stage after start() returns.
      in_use = next;
      epilogue.work_meanwhile(work.steps() - 1 - step);
    }
    turns.pass();
    epilogue.prepare();
    Sums& sums = mma.finish();
    ring.release(in_use);
    if (p.schedule.is_whole(work) ||
        Reducer<Sums, C.warps_per_tile()>{p.reduction, p.schedule, work, warp % C.warps_per_tile(), shared.stages}
            .combine(sums, epilogue.inside())) {
      epilogue.store(sums);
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
  Sm90Ring ring{shared.ring, p.stages, p.schedule.cluster()};
  const u32 warp = ptx::warp_index();
  constexpr bool by_tma = C.loader == Loader::tma;

  if (warp == 0) {
    ring.init(by_tma ? 1 : warpgroup_threads, C.warps_per_tile());
    if (ptx::elect_one()) shared.turns.init();
    ptx::publish_mbarriers();
  } else if (warp == 1 && ptx::elect_one()) {
    if constexpr (by_tma) {
      ptx::prefetch_tensor_map(p.a.tma.map);
      ptx::prefetch_tensor_map(p.b.tma.map);
    }
    if (p.epilogue.d_lines != Lines::none) ptx::prefetch_tensor_map(p.epilogue.d_tma.map);
  }
  ptx::cluster_arrive_relaxed();
  ptx::cluster_wait();

  constexpr bool trade_registers = C.consumer_groups() == 2;
  if (warp < warpgroup_warps) {
    if constexpr (trade_registers) ptx::shrink_registers<C.loader_registers>();
    if constexpr (!by_tma) {
      load_by_copies<C>(p, shared, ring);
    } else if (warp == 0 && ptx::elect_one()) {
      load_by_tma<C>(p, shared, ring);
    }
  } else {
    if constexpr (trade_registers) ptx::grow_registers<C.consumer_registers>();
    consume<C>(p, shared, ring, warp - warpgroup_warps);
  }
}

}  // namespace tilery
