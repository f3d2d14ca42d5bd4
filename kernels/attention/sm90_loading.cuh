// What the warps do that do not multiply: deal the tiles, load Q, K and V, and widen 8-bit codes.
#pragma once

#include "attention/sm90_sources.cuh"
#include "parts/tile_dealing.cuh"
#include "ptx/grid.cuh"

namespace tilery {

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
    } else if (C.pages || ptx::elect_one()) {
      if (warp == 1) load_blocks<true, false>();
      if (warp == 2 && !C.latent) load_blocks<false, !C.latent>();
    }
    if constexpr (C.serves) ptx::wait_for_async_copies();
  }

  TILERY_DEVICE void widen(u32 warp) {
    Ring k_ring{shared_.k_barriers.codes};
    Ring v_ring{shared_.v_barriers.codes};
    const auto publish = [](ptx::Mbarrier& full) {
      ptx::fence_async_proxy();
      ptx::sync_warp();
      full.arrive_if(ptx::lane_index() == 0);
    };
    for_each_tile<true>([&](const AttentionTile& tile) {
      TILERY_ROLLED
      for (int left = static_cast<int>(ptx::uniform(tile.blocks)); left > 0; --left) {
        if constexpr (C.k_form().is_widened()) {
          TILERY_ROLLED
          for (int piece = 0; piece < C.k_pieces; ++piece) {
            const u32 stage = k_ring.wait_full();
            shared_.k[stage].template widen<C.widening_warps(), 0>(warp);
            publish(shared_.k_barriers.ring.full[stage]);
          }
        }
        if constexpr (!C.latent) {
          const u32 stage = v_ring.wait_full();
          shared_.v[stage].template widen<C.widening_warps(), C.value_shift()>(warp);
          publish(shared_.v_barriers.ring.full[stage]);
        }
      }
    });
  }

 private:
  TILERY_DEVICE void deal() {
    Ring queue{shared_.queue};
    const auto publish = [&](const AttentionTile& tile) {
      const u32 slot = queue.wait_empty();
      ptx::wait_for_earlier_grids();
      ptx::sync_warp();
      if (ptx::elect_one()) {
        shared_.tiles[slot] = tile;
        queue.full(slot).arrive();
      }
    };
    // If the host knows the lengths, the first tile is worked out while the earlier grid still runs.
    if (!p_.sequences.are_alike()) ptx::wait_for_earlier_grids();
    if (C.serves && p_.cuts == KeyCuts::stream_k) {
      deal_by_shares(p_, publish);
    } else {
      deal_by_tickets<C.serves>(p_, shared_.tile_wanted, publish);
    }
    ptx::allow_next_grid();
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
    constexpr bool warp = crowded ? C.serves : C.pages;
    const bool leads = !warp || ptx::lane_index() == 0;
    const bool signals = leads && !(C.serves && p_.cuts == KeyCuts::stream_k);
    Ring k_ring{shared_.k_barriers.ring};
    Ring v_ring{shared_.v_barriers.ring};
    QueryLoader<C> load_queries{p_, shared_};
    for_each_tile<warp>([&](const AttentionTile& tile) {
      Either<C.pages, PageSource<C>, BoxSource<C>> source{p_, tile};
      TILERY_ROLLED
      for (int left = tile.blocks; left > 0; --left) {
        source.next_block();
        if constexpr (Keys) {
          shared_.tile_wanted.arrive_if(signals && left == smaller(tile.blocks, lead_blocks));
          TILERY_ROLLED
          for (int column = 0; column < C.dim; column += C.k_form().columns) {
            const u32 stage = k_ring.wait_empty();
            if (C.pages || leads) source.fill(shared_.k[stage], p_.k, column, shared_.k_barriers.landed(stage));
          }
        }
        if constexpr (Values) {
          const u32 stage = v_ring.wait_empty();
          if (C.pages || leads) source.fill(shared_.v[stage], p_.v, tile.column, shared_.v_barriers.landed(stage));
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
