// What the warps of attention's first warpgroup do: one deals the tiles, and one thread each loads Q, K and V.
#pragma once

#include "attention/sm90_shared.cuh"
#include "parts/sequence_cursor.cuh"
#include "ptx/atomic.cuh"
#include "ptx/grid.cuh"

namespace tilery {

/// For a whole warp. Tiles differ in length, so a CTA draws the next one as late as it can.
template <AttentionConfig C>
TILERY_DEVICE void deal_tiles(const AttentionParams& p, AttentionShared<C>& shared) {
  Ring queue{shared.queue};
  SequenceCursor cursor{p};
  u32 ticket = ptx::cta_index();
  // The first tile of a dense batch is worked out while the earlier grid still runs.
  if (p.sequences.q_bounds.data != nullptr) ptx::wait_for_earlier_grids();
  TILERY_ROLLED
  for (u32 parity = 0;; parity ^= 1) {
    const AttentionTile tile = cursor.find(ticket);
    const u32 slot = queue.wait_empty();
    ptx::wait_for_earlier_grids();
    ptx::sync_warp();
    if (ptx::elect_one()) {
      shared.tiles[slot] = tile;
      queue.full(slot).arrive();
    }
    if (tile.blocks == 0) break;
    shared.tile_wanted.wait(parity);
    if (ptx::lane_index() == 0) ticket = p.ctas + ptx::take_ticket(p.tickets);
    ticket = ptx::uniform(ticket);
  }
  // A ticket is drawn after each tile, so this is the last.
  const bool last = ticket == cursor.tiles() + p.ctas - 1;
  ptx::store_relaxed_if(last && ptx::lane_index() == 0, p.tickets, 0);
  ptx::allow_next_grid();
}

/// For one thread.
template <AttentionConfig C, class Load>
TILERY_DEVICE void for_each_tile(AttentionShared<C>& shared, Load load) {
  Ring queue{shared.queue};
  ptx::wait_for_earlier_grids();
  TILERY_ROLLED
  while (true) {
    const u32 slot = queue.wait_full();
    const AttentionTile tile = shared.tiles[slot];
    shared.queue.empty[slot].arrive();
    if (tile.blocks == 0) return;
    load(tile);
  }
}

template <AttentionConfig C>
TILERY_DEVICE void load_queries(const AttentionParams& p, AttentionShared<C>& shared) {
  Ring ring{shared.q_ring};
  for_each_tile(shared, [&](const AttentionTile& tile) {
    // With one stage, the load has only a step's time.
    TILERY_ROLLED
    for (int row = tile.row; C.q_stages == 1 && row < tile.row + C.tile_q(); row += C.group_rows) {
#pragma unroll
      for (int column = 0; column < C.dim; column += C.panel_columns)
        ptx::tma_prefetch_to_l2(p.q, {column, row, tile.head}, tile.q_origin);
    }
    TILERY_ROLLED
    for (int row = tile.row; row < tile.row + C.tile_q(); row += C.group_rows) {
      const u32 slot = ring.wait_empty();
      if (row + C.group_rows <= 0) {
        ring.full(slot).arrive();
      } else {
        shared.q[slot].load(p.q, {0, row, tile.head}, tile.q_origin, ring.full(slot),
                            ptx::policy_for(p.order.v_tiles == 1));
      }
    }
  });
}

template <AttentionConfig C>
TILERY_DEVICE void load_keys(const AttentionParams& p, AttentionShared<C>& shared) {
  constexpr int lead_blocks = 3;  // They cover the drawing of a ticket and the first loads.
  Ring ring{shared.k_ring};
  for_each_tile(shared, [&](const AttentionTile& tile) {
    TILERY_ROLLED
    for (int left = tile.blocks, key = tile.key_end - C.tile_keys; left > 0; --left, key -= C.tile_keys) {
      if (left == smaller(tile.blocks, lead_blocks)) shared.tile_wanted.arrive();
      TILERY_ROLLED
      for (int column = 0; column < C.dim; column += C.k_panels() * C.panel_columns) {
        const u32 stage = ring.wait_empty();
        shared.k[stage].load(p.k, {column, key, tile.kv_head}, tile.kv_origin, ring.full(stage),
                             ptx::CachePolicy::normal);
      }
    }
  });
}

template <AttentionConfig C>
TILERY_DEVICE void load_values(const AttentionParams& p, AttentionShared<C>& shared) {
  Ring ring{shared.v_ring};
  for_each_tile(shared, [&](const AttentionTile& tile) {
    TILERY_ROLLED
    for (int left = tile.blocks, key = tile.key_end - C.tile_keys; left > 0; --left, key -= C.tile_keys) {
      const u32 stage = ring.wait_empty();
      shared.v[stage].load(p.v, {tile.column, key, tile.kv_head}, tile.kv_origin, ring.full(stage),
                           ptx::CachePolicy::normal);
    }
  });
}

template <AttentionConfig C>
TILERY_DEVICE void load(const AttentionParams& p, AttentionShared<C>& shared, u32 warp) {
  if (warp == 3) return deal_tiles(p, shared);
  if (!ptx::elect_one()) return;
  if (warp == 0) load_queries(p, shared);
  if (warp == 1) load_keys(p, shared);
  if (warp == 2) load_values(p, shared);
}

}  // namespace tilery
