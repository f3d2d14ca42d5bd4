// GEMM on Hopper. Each persistent CTA has one thread that loads tiles by TMA, and one or two warpgroups that multiply.
#pragma once

#include "gemm/sm90_config.h"
#include "parts/epilogue.cuh"
#include "parts/operand_tile.cuh"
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

template <Sm90Config C>
TILERY_DEVICE void produce(const Sm90Params& p, Sm90Shared<C>& shared, Sm90Ring ring) {
  using Stage = typename Sm90Shared<C>::Stage;
  const ClusterLayout& cluster = p.schedule.cluster();
  const u32 rank = ptx::rank_in_cluster();
  TmaLoader<decltype(Stage::a)> a{p.a, {cluster.log2_n, cluster.place_n(rank), cluster.ranks_sharing_a(rank)}};
  TmaLoader<decltype(Stage::b)> b{p.b, {cluster.log2_m, cluster.place_m(rank), cluster.ranks_sharing_b(rank)}};

  const auto aim = [&](const Work& work) {
    a.aim(p.batch, work.tile.batch, work.tile.m * C.tile_m);
    b.aim(p.batch, work.tile.batch, work.tile.n * C.tile_n);
  };

  // The earlier grid may still be writing the operands, but it writes through L2, so they may be fetched that far.
  const Work first = *my_work(p);
  aim(first);
  a.prefetch(first.k_begin * C.tile_k);
  b.prefetch(first.k_begin * C.tile_k);
  ptx::wait_for_earlier_grids();
  ptx::allow_next_grid();
  for (const Work work : my_work(p)) {
    aim(work);
    TILERY_ROLLED
    for (int k = work.k_begin; k < work.k_end; ++k) {
      const u32 stage = ring.wait_empty();
      ring.full(stage).arrive_and_expect(sizeof(Stage));
      a.load(shared.stages[stage].a, k * C.tile_k, ring.full(stage));
      b.load(shared.stages[stage].b, k * C.tile_k, ring.full(stage));
    }
  }
  ring.drain();
}

template <Sm90Config C>
TILERY_DEVICE void consume(const Sm90Params& p, Sm90Shared<C>& shared, Sm90Ring ring, u32 warp) {
  constexpr bool pingpong = C.consumers == Consumers::pingpong;
  constexpr int held_panels = pingpong ? 0 : 4;  // In ping-pong the other warpgroup's MMAs already hide the stores.
  const u32 group = warp / warpgroup_warps;
  const u32 group_row = group % C.groups_per_tile() * C.rows_per_group();
  const int warp_row = static_cast<int>(group_row + warp % warpgroup_warps * C.warp_rows);
  WarpgroupMma<C> mma{group_row};
  Turns<pingpong> turns{shared.turns, group};
  Epilogue<typename WarpgroupMma<C>::Sums, C.output, C.activation, held_panels> epilogue{p.epilogue, p.batch,
                                                                                         shared.staging[warp]};

  ptx::wait_for_earlier_grids();
  for (const Work work : my_work(p)) {  // Never an empty k range.
    if (!turns.take()) {
      ring.skip(work.k_end - work.k_begin);
      continue;
    }
    epilogue.begin({.batch = work.tile.batch, .row = work.tile.m * C.tile_m + warp_row, .column = work.tile.n * C.tile_n});
    u32 in_use = 0;
    TILERY_ROLLED
    for (int k = work.k_begin; k < work.k_end; ++k) {
      const u32 next = ring.wait_full();
      mma.start(shared.stages[next], k > work.k_begin);
      mma.wait_previous();
      if (k > work.k_begin) ring.release(in_use);  // Not a scope guard: the MMA reads the stage after start() returns.
      in_use = next;
      epilogue.work_meanwhile(work.k_end - 1 - k);
    }
    turns.pass();
    epilogue.prepare();
    auto& sums = mma.finish();
    ring.release(in_use);
    epilogue.store(sums);
  }
  epilogue.drain();
}

template <Sm90Config C>
TILERY_DEVICE void sm90_gemm(const Sm90Params& p) {
  static_assert(sizeof(Sm90Shared<C>) == C.shared_bytes(C.max_stages));
  auto& shared = ptx::dynamic_shared<Sm90Shared<C>>();
  Sm90Ring ring{shared.ring, p.stages, p.schedule.cluster()};
  const u32 warp = ptx::warp_index();

  if (warp == 0) {
    ring.init(C.groups_per_tile() * warpgroup_warps);
    if (ptx::elect_one()) shared.turns.init();
    ptx::publish_mbarriers();
  } else if (warp == 1 && ptx::elect_one()) {
    ptx::prefetch_tensor_map(p.a.map);
    ptx::prefetch_tensor_map(p.b.map);
    if (p.epilogue.tma_columns > 0) ptx::prefetch_tensor_map(p.epilogue.d_tma.map);
  }
  ptx::cluster_arrive_relaxed();
  ptx::cluster_wait();

  constexpr bool trade_registers = C.consumer_groups() == 2;
  if (warp < warpgroup_warps) {
    if constexpr (trade_registers) ptx::shrink_registers<C.loader_registers>();
    if (warp == 0 && ptx::elect_one()) produce<C>(p, shared, ring);
  } else {
    if constexpr (trade_registers) ptx::grow_registers<C.consumer_registers>();
    consume<C>(p, shared, ring, warp - warpgroup_warps);
  }
}

}  // namespace tilery
