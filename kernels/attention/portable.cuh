// Attention on any GPU with mma.sync. Each warp has one strip of 16 rows or two, and all warps also load. One warp's
// softmax is hidden by the products of the others on its SM, so several persistent CTAs may share one. The tiles,
// rules, softmax and stores are those of Hopper's kernel.
#pragma once

#include "attention/portable_products.cuh"
#include "attention/store.cuh"
#include "attention/weighing.cuh"
#include "ptx/grid.cuh"

namespace tilery {

struct WarpShare {
  int row;  // Of the tile.
  int v_group;
};

template <AttentionConfig C>
TILERY_DEVICE WarpShare warp_share() {
  const u32 warp = ptx::warp_index();
  return {static_cast<int>(warp % C.row_groups()) * C.group_rows, static_cast<int>(warp / C.row_groups() % C.v_groups)};
}

/// The rules and the softmax of a strip that starts so far into the tile.
template <AttentionConfig C>
struct Strip {
  TILERY_DEVICE Strip(const AttentionParams& p, const AttentionTile& tile, int row)
      : rows(p.order, tile, tile.row + row), rules(p, tile, rows), softmax(C.rules.scales ? 1 : p.scale) {
    rules.set_code_scales(code_scales<C>(p, tile, rows));
    if constexpr (C.has_codes()) softmax.set_scales(rules.softmax_scales());
    softmax.reset();
  }

  WarpRows<C.serves> rows;
  RulesOf<C> rules;
  SoftmaxOf<C> softmax;
};

template <AttentionConfig C, int... Strips>
TILERY_DEVICE void attend(const AttentionParams& p, const PortableTile& tile, PortableAttentionShared<C>& shared) {
  load_queries<C>(p, tile, shared.q);
  BlockRing<C> ring{p, tile, shared};
  const auto [row, v_group] = warp_share<C>();
  const auto blocks = static_cast<int>(ptx::uniform(tile.blocks));
  const int seen = blocks - static_cast<int>(ptx::uniform(hidden_blocks<C>(p.order, tile, row)));
  Strip<C> strips[] = {{p, tile, row + Strips * C.strip_rows}...};
  WarpProducts<C> products{shared, static_cast<u32>(row), static_cast<u32>(v_group)};
  ValueSums<C> sums;

  int key = static_cast<int>(ptx::uniform(tile.key_end));
  TILERY_ROLLED
  for (int left = blocks - 1; left >= 0; --left) {
    key -= C.tile_keys;
    const u32 stage = ring.wait_for_keys(key, left);
    if (left >= seen) [[unlikely]] {
      ring.wait_for_values(key, left);
      continue;
    }
    typename WarpProducts<C>::Scores scores;
    (strips[Strips].rules.fetch(key), ...);
    products.score(stage, scores);
    // Made once for the tile, they would keep registers.
    const BandOf<C> bands[] = {{p, tile, {p.order, tile, tile.row + row + Strips * C.strip_rows}}...};
    ring.wait_for_values(key, left);
    (weigh_block(strips[Strips].softmax, strips[Strips].rules, bands[Strips], scores[Strips], key,
                 products.weight_keeper(Strips), sums, Strips),
     ...);
    products.add_values(stage, sums);
  }

  if (seen == 0) return;
  const WarpShare share = warp_share<C>();  // Again, or it would keep registers during the loop.
  (ResultStore<C>{p, tile, share.row + Strips * C.strip_rows, share.v_group * C.tile_v, sums, Strips}.store(
       strips[Strips].softmax, shared.staging(share.row)),
   ...);
}

/// For one warp.
template <AttentionConfig C>
TILERY_DEVICE void deal_tile(const AttentionParams& p, TileDealer<C>& dealer, PortableTile& to) {
  AttentionTile tile = dealer.has_shares() ? dealer.next_share() : dealer.tile_of_ticket();
  if (tile.blocks > 0) {
    read_scales<C>(p, tile);
  } else if (!dealer.has_shares()) {
    dealer.end_tickets();
  }
  const int origin = C.has_pages() ? 0 : tile.kv_origin;
  if (ptx::elect_one()) {
    to = {tile, p.k.rows.at(origin, tile.kv_head, 0),
          p.v.rows.at(origin, tile.kv_head, 0) + tile.column * size_bytes(C.cache)};
  }
}

template <AttentionConfig C>
TILERY_DEVICE void portable_attention(const AttentionParams& p) {
  static_assert(C.target == ptx::target && C.strips() <= 2 && sizeof(PortableAttentionShared<C>) == C.shared_bytes());
  auto& shared = ptx::dynamic_shared<PortableAttentionShared<C>>();
  const auto deals = [] { return ptx::warp_index() == 0; };
  TileDealer<C> dealer{p, shared.dealing[ptx::lane_index()]};
  ptx::wait_for_earlier_grids();
  if (deals()) dealer.has_shares() ? dealer.begin_shares() : dealer.begin_tickets();
  TILERY_ROLLED
  for (PortableTile* tile = shared.tiles;; tile = shared.tiles + (tile == shared.tiles ? 1 : 0)) {
    if (deals()) deal_tile(p, dealer, *tile);
    ptx::sync_cta();
    if (tile->blocks == 0) break;
    if constexpr (C.strips() == 1) {
      attend<C, 0>(p, *tile, shared);
    } else {
      attend<C, 0, 1>(p, *tile, shared);
    }
    if (deals() && !dealer.has_shares()) dealer.draw_ticket();
  }
  ptx::allow_next_grid();
}

}  // namespace tilery
