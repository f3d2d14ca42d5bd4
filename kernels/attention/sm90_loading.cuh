// What the warps do that do not multiply: deal the tiles, load Q, K and V, and widen 8-bit codes.
#pragma once

#include "attention/dealing.cuh"
#include "attention/sm90_sources.cuh"
#include "ptx/async_copy.cuh"
#include "ptx/grid.cuh"

namespace tilery {

/// One warp's share in widening the stages of K or of V.
template <AttentionConfig C, int Stages>
class Widener {
 public:
  template <HeadForm F>
  TILERY_DEVICE Widener(BlockBarriers<F, Stages>& barriers, u32 warp)
      : codes_(barriers.codes), ring_(barriers.ring), warp_(warp) {}

  template <int Shift, class Tiles>
  TILERY_DEVICE void next(Tiles& stages) {
    const u32 stage = codes_.wait_full();
    if constexpr (C.gathers()) ring_.wait_empty();  // cp.async publishes its data, but not what its warp waited for.
    stages[stage].template widen<C.widening_warps(), Shift>(warp_);
    ptx::fence_async_proxy();
    ptx::sync_warp();
    ring_.full(stage).arrive_if(ptx::lane_index() == 0);
  }

 private:
  Ring<Stages> codes_;
  Ring<Stages> ring_;
  u32 warp_;
};

/// Each job has a warp of the first warpgroup. If two of them must widen, one does all the loading.
template <AttentionConfig C>
class Helpers {
 public:
  static constexpr bool crowded = C.has_codes() && !C.has_widening_group();
  static constexpr int queue_readers = (crowded ? 1 : C.latent ? 2 : 3) + C.widening_warps();

  TILERY_DEVICE Helpers(const AttentionParams& p, AttentionShared<C>& shared) : p_(p), shared_(shared) {}

  TILERY_DEVICE void load(u32 warp) {
    if (warp == 3) {
      deal();
    } else if constexpr (crowded) {
      if (warp < 2) return widen(warp);
      if (C.serves || ptx::elect_one()) load_blocks<true, !C.latent>();
    } else if (warp == 0) {
      if (C.serves || ptx::elect_one()) for_each_tile<C.serves>(QueryLoader<C>{p_, shared_});
    } else if (C.has_pages() || ptx::elect_one()) {
      if (warp == 1) load_blocks<true, false>();
      if (warp == 2 && !C.latent) load_blocks<false, !C.latent>();
    }
    if constexpr (C.serves) ptx::wait_for_async_copies();
  }

  TILERY_DEVICE void widen(u32 warp) {
    Widener<C, C.k_stages> keys{shared_.k_barriers, warp};
    Widener<C, AttentionShared<C>::v_stages> values{shared_.v_barriers, warp};
    for_each_tile<true>([&](const AttentionTile& tile) {
      TILERY_ROLLED
      for (int left = static_cast<int>(ptx::uniform(tile.blocks)); left > 0; --left) {
        if constexpr (C.k_form().is_widened()) {
          TILERY_ROLLED
          for (int piece = 0; piece < C.k_pieces; ++piece) keys.template next<0>(shared_.k);
        }
        if constexpr (!C.latent) values.template next<C.value_shift()>(shared_.v);
      }
    });
  }

 private:
  TILERY_DEVICE void deal() {
    Ring queue{shared_.queue};
    // If the host knows the lengths, the first tile is worked out while the earlier grid still runs.
    if (!p_.sequences.are_alike()) ptx::wait_for_earlier_grids();
    bool has_head_start = C.serves && !C.has_pages() && p_.sequences.are_alike();
    const auto publish = [&](AttentionTile tile) {
      if (has_head_start) prefetch(tile);
      has_head_start = false;
      const u32 slot = queue.wait_empty();
      ptx::wait_for_earlier_grids();
      if (tile.blocks > 0) read_scales<C>(p_, tile);
      ptx::sync_warp();
      if (ptx::elect_one()) {
        shared_.tiles[slot] = tile;
        queue.full(slot).arrive();
      }
      return tile.blocks > 0;
    };
    Dealing place;
    TileDealer<C> dealer{p_, place};
    if (dealer.has_shares()) {
      dealer.begin_shares();
      TILERY_ROLLED
      while (publish(dealer.next_share())) continue;
    } else {
      // Tiles differ in length, so a CTA draws the next one as late as it can.
      dealer.begin_tickets();
      TILERY_ROLLED
      for (u32 parity = 0; publish(dealer.tile_of_ticket()); parity ^= 1) {
        shared_.tile_wanted.wait(parity);
        dealer.draw_ticket();
      }
      dealer.end_tickets();
    }
    ptx::allow_next_grid();
  }

  /// Keeps memory busy until the earlier grid ends. L2 stays right, whatever that grid still writes.
  TILERY_DEVICE void prefetch(const AttentionTile& tile) const {
    const auto block = static_cast<int>(ptx::lane_index());
    if (block < smaller(tile.blocks, 2)) {
      const int key = tile.key_end - (block + 1) * C.tile_keys;
      AttentionShared<C>::K::prefetch(p_.k.map, {0, key, tile.kv_head}, tile.kv_origin);
      if constexpr (!C.latent)
        AttentionShared<C>::V::prefetch(p_.v.map, {tile.column, key, tile.kv_head}, tile.kv_origin);
    }
    ptx::sync_warp();
  }

  /// For a whole warp, or one thread.
  template <bool Warp, class Job>
  TILERY_DEVICE void for_each_tile(Job job) {
    Ring queue{shared_.queue};
    ptx::wait_for_earlier_grids();
    TILERY_ROLLED
    while (true) {
      const u32 slot = queue.wait_full();
      const AttentionTile tile = shared_.tiles[slot];
      if constexpr (Warp) ptx::sync_warp();
      shared_.queue.empty[slot].arrive_if(!Warp || ptx::lane_index() == 0);
      if (tile.blocks == 0) return;
      job(tile);
    }
  }

  template <bool Keys, bool Values>
  TILERY_DEVICE void load_blocks() {
    constexpr int lead_blocks = 3;  // They cover the drawing of a ticket and the first loads.
    constexpr bool warp = crowded ? C.serves : C.has_pages();
    const bool leads = !warp || ptx::lane_index() == 0;
    const bool signals = leads && !(C.serves && p_.cuts == KeyCuts::stream_k);
    Ring k_ring{shared_.k_barriers.ring};
    Ring v_ring{shared_.v_barriers.ring};
    QueryLoader<C> load_queries{p_, shared_};
    for_each_tile<warp>([&](const AttentionTile& tile) {
      BlockSource<C, typename AttentionShared<C>::K> keys{p_, p_.k, tile};
      BlockSource<C, typename AttentionShared<C>::V> values{p_, p_.v, tile};
      TILERY_ROLLED
      for (int left = tile.blocks; left > 0; --left) {
        if constexpr (Keys) {
          keys.next_block();
          shared_.tile_wanted.arrive_if(signals && left == smaller(tile.blocks, lead_blocks));
          TILERY_ROLLED
          for (int column = 0; column < C.dim; column += C.k_form().columns) {
            const u32 stage = k_ring.wait_empty();
            if (C.has_pages() || leads) keys.fill(shared_.k[stage], column, shared_.k_barriers.landed(stage));
          }
        }
        if constexpr (Values) {
          values.next_block();
          const u32 stage = v_ring.wait_empty();
          if (C.has_pages() || leads) values.fill(shared_.v[stage], tile.column, shared_.v_barriers.landed(stage));
        }
        if constexpr (warp) ptx::sync_warp();
        // Their slot may be in use until the tile before ends, so a block goes first.
        if (crowded && left == tile.blocks) load_queries(tile);
      }
    });
  }

  const AttentionParams& p_;
  AttentionShared<C>& shared_;
};

}  // namespace tilery
