// How the portable attention kernel gets its inputs: the warps that multiply also load.
#pragma once

#include "attention/dealing.cuh"
#include "attention/portable_rows.cuh"
#include "parts/staging.cuh"
#include "parts/warp_rows.cuh"

namespace tilery {

/// What the loop over the keys needs of it is read afresh for each block, since the products need the registers.
struct PortableTile : AttentionTile {
  const char* keys;  // Where its head and its columns start, in its sequence or in page 0.
  const char* values;
};

template <AttentionConfig C>
struct PortableAttentionShared {
  using Q = RowPanels<C.q_form(), C.tile_q()>;
  using K = RowPanels<C.k_form(), C.tile_keys>;
  using V = RowPanels<C.v_form(), C.tile_keys>;

  struct KeysAndValues {
    K k;
    V v;
  };
  struct Keys {
    K k;
  };
  using Stage = Either<C.latent, Keys, KeysAndValues>;

  /// A warp's rows of Q are its own, unless the cache is latent.
  TILERY_DEVICE StagingPanel* staging(int row) { return reinterpret_cast<StagingPanel*>(&q) + row / C.strip_rows; }

  Q q;
  Stage stages[C.k_stages];
  PortableTile tiles[2];
  Dealing dealing[warp_threads];
};

template <AttentionConfig C>
TILERY_DEVICE void load_queries(const AttentionParams& p, const AttentionTile& tile,
                                typename PortableAttentionShared<C>::Q& to) {
  using Loader = RowLoader<C, C.q_form(), C.tile_q()>;
  const WarpRows<C.serves> rows{p.order, tile, tile.row};
  const int origin = tile.q_origin;
  TILERY_ROLLED
  for (int pass = 0; pass < Loader::passes; ++pass) {
    const int row = Loader::row(pass);
    Loader::template copy_row<ptx::has_async_copies>(
        to, pass, Loader::place(rows.in(p.q.rows, origin, row), p.q.columns, rows.has(row)));
  }
}

/// The blocks of K or of V that a tile takes, from its last to its first.
template <AttentionConfig C, bool Keys>
class BlockLoader {
  using Loader = RowLoader<C, Keys ? C.k_form() : C.v_form(), C.tile_keys, Keys ? 0 : C.value_shift()>;

 public:
  TILERY_DEVICE BlockLoader(const AttentionParams& p, const PortableTile& tile)
      : pages_(p.pages), input_(Keys ? p.k : p.v), tile_(tile) {
    if constexpr (Keys || !C.latent) look_up(tile.key_end - C.tile_keys);
  }

  /// Starts on the block that begins at `key`.
  TILERY_DEVICE void begin(typename Loader::Tile& to, int key) {
    if constexpr (C.copies_blocks()) {
      next(key, [&](int pass, const RowPlace& place) { Loader::template copy_row<true>(to, pass, place); });
    } else if constexpr (C.holds_block) {
      next(key, [&](int pass, const RowPlace& place) { loader_.fetch_row(pass, place); });
    }
  }

  /// Without cp.async, only this writes it.
  TILERY_DEVICE void finish(typename Loader::Tile& to, int key) {
    if constexpr (C.holds_block) {
      loader_.put(to);
    } else if constexpr (!C.copies_blocks()) {
      next(key, [&](int pass, const RowPlace& place) { Loader::template copy_row<false>(to, pass, place); });
    }
  }

 private:
  template <class Load>
  TILERY_DEVICE void next(int key, Load load) {
    const HeadTensor& rows = input_.rows;
    const int column = Keys || C.tile_v <= C.most_tile_v / 2 ? 0 : tile_.column;
    const int first = key + Loader::row(0);
    const int rows_before = tile_.key_begin - first;
    const char* const start = (Keys ? tile_.keys : tile_.values) + (C.has_pages() ? 0 : first * rows.row_stride_bytes);
    RowPlace place = Loader::place(start, input_.columns - column, true);
#pragma unroll
    for (int pass = 0; pass < Loader::passes; ++pass) {
      if constexpr (C.has_pages()) {
        const auto [page, slot] = ahead_[pass];
        load(pass, {place.start + page * rows.origin_stride_bytes + slot * rows.row_stride_bytes, place.bytes,
                    page < pages_.count});
      } else {
        place.valid = pass * Loader::pass_rows >= rows_before;
        load(pass, place);
        place.start += Loader::pass_rows * rows.row_stride_bytes;
      }
    }
    look_up(key - C.tile_keys);
  }

  /// The table is read a block ahead.
  TILERY_DEVICE void look_up(int key) {
#pragma unroll
    for (int pass = 0; C.has_pages() && pass < Loader::passes; ++pass) {
      const int mine = key + Loader::row(pass);
      ahead_[pass] = find_page(pages_, tile_.sequence, mine, mine >= tile_.key_begin);
    }
  }

  const PageParams& pages_;
  const HeadInput& input_;
  const PortableTile& tile_;
  Loader loader_;
  PageSlot ahead_[Loader::passes];
};

/// The blocks of one tile, for the whole CTA. With several stages a block takes one barrier. With one it takes two: V
/// is loaded while K is read, and the next K while V is.
template <AttentionConfig C>
class BlockRing {
 public:
  using Shared = PortableAttentionShared<C>;

  /// No warp may still be using the stages. Copies that were begun before land with the first block.
  TILERY_DEVICE BlockRing(const AttentionParams& p, const PortableTile& tile, Shared& shared)
      : shared_(shared), keys_(p, tile), values_(p, tile) {
#pragma unroll
    for (int block = 0; block < lead; ++block) {
      const int key = tile.key_end - (block + 1) * C.tile_keys;
      if (block == 0 || block < tile.blocks) begin<true, !(alternates && C.copies_blocks())>(block, key);
      commit();
    }
    if constexpr (!C.copies_blocks()) ptx::wait_for_async_copies();
  }

  /// For the block at `key`, after which so many are `left`. Returns its stage.
  TILERY_DEVICE u32 wait_for_keys(int key, int left) {
    const u32 free_stage = stage_;
    stage_ = stage_ + 1 == C.k_stages ? 0 : stage_ + 1;
    land<true, !alternates>(key);
    if constexpr (alternates && C.copies_blocks()) {
      begin<false, true>(0, key);
    } else if (left >= lead) {
      begin<true, !alternates>(free_stage, key - lead * C.tile_keys);
    }
    commit();
    return stage_;
  }

  TILERY_DEVICE void wait_for_values(int key, int left) {
    if constexpr (alternates) {
      land<false, true>(key);
      if (left > 0) begin<C.copies_blocks(), !C.copies_blocks()>(0, key - C.tile_keys);
      commit();
    }
  }

 private:
  static constexpr bool alternates = C.k_stages == 1;
  static constexpr int lead = C.copies_blocks() ? larger(C.k_stages - 1, 1) : 1;  // The blocks that are on their way.
  static_assert(!(alternates && C.latent));

  template <bool Keys, bool Values>
  TILERY_DEVICE void begin(u32 stage, int key) {
    if constexpr (Keys) keys_.begin(shared_.stages[stage].k, key);
    if constexpr (Values && !C.latent) values_.begin(shared_.stages[stage].v, key);
  }

  template <bool Keys, bool Values>
  TILERY_DEVICE void land(int key) {
    if constexpr (Keys) keys_.finish(shared_.stages[stage_].k, key);
    if constexpr (Values && !C.latent) values_.finish(shared_.stages[stage_].v, key);
    if constexpr (C.copies_blocks()) ptx::wait_for_copy_groups<lead - 1>(lead - 1);
    ptx::sync_cta();
  }

  TILERY_DEVICE static void commit() {
    if constexpr (C.copies_blocks()) ptx::commit_async_copies();
  }

  Shared& shared_;
  BlockLoader<C, true> keys_;
  BlockLoader<C, false> values_;
  u32 stage_ = C.k_stages - 1;  // The one that is being read.
};

}  // namespace tilery
