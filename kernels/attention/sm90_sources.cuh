// Where the stages of a tile come from: boxes by TMA, or single rows by cp.async. Pages and packed heads take a whole
// warp.
#pragma once

#include "attention/sm90_shared.cuh"
#include "parts/cache.cuh"
#include "parts/warp_rows.cuh"

namespace tilery {

template <AttentionConfig C>
class QueryLoader {
 public:
  TILERY_DEVICE QueryLoader(const AttentionParams& p, AttentionShared<C>& shared)
      : p_(p), shared_(shared), ring_(shared.q_ring) {}

  TILERY_DEVICE void operator()(const AttentionTile& tile) {
    // With one stage, the load has only a step's time.
    TILERY_ROLLED
    for (int row = tile.row; !C.serves && C.q_stages == 1 && row < tile.row + C.tile_q(); row += C.group_rows)
      Q::prefetch(p_.q.map, {0, row, tile.head}, tile.q_origin);
    TILERY_ROLLED
    for (int row = tile.row; row < tile.row + C.tile_q(); row += C.group_rows) {
      const u32 slot = ring_.wait_empty();
      if (row + C.group_rows <= 0) {
        ring_.full(slot).arrive();
      } else if constexpr (C.serves) {
        gather(shared_.q[slot], tile, row, ring_.full(slot));
      } else {
        shared_.q[slot].load(p_.q.map, {0, row, tile.head}, tile.q_origin, ring_.full(slot),
                             ptx::policy_for(p_.order.v_tiles == 1));
      }
    }
  }

 private:
  using Q = typename AttentionShared<C>::Q;

  TILERY_DEVICE void gather(Q& stage, const AttentionTile& tile, int first_row, ptx::Mbarrier& landed) const {
    const WarpRows<true> rows{p_.order, tile, first_row};
    u32 places[Q::rows_per_lane];
#pragma unroll
    for (int i = 0; i < Q::rows_per_lane; ++i) {
      const int row = Q::row_of_lane(i);
      places[i] = rows.has(row) ? p_.q.steps.to(rows.query(row), rows.head(row)) : RowSteps::none;
    }
    stage.gather(p_.q.rows.at(tile.q_origin, 0, 0), p_.q.steps.unit_bytes, places, p_.q.columns * size_bytes(C.input),
                 landed);
  }

  const AttentionParams& p_;
  AttentionShared<C>& shared_;
  Ring<AttentionShared<C>::q_slots> ring_;
};

/// The blocks of K or of V that a tile takes, from its last to its first.
template <AttentionConfig C, class Stage>
class BoxSource {
 public:
  TILERY_DEVICE BoxSource(const AttentionParams& p, const HeadInput& input, const AttentionTile& tile)
      : map_(input.map), tile_(tile), key_(tile.key_end), policy_(ptx::policy_for(C.serves && p.reads_keys_once)) {}

  TILERY_DEVICE void next_block() { key_ -= C.tile_keys; }

  TILERY_DEVICE void fill(Stage& stage, int column, ptx::Mbarrier& landed) const {
    stage.load(map_, {column, key_, tile_.kv_head}, tile_.kv_origin, landed, policy_);
  }

 private:
  const TensorMap& map_;
  const AttentionTile& tile_;
  int key_;
  ptx::CachePolicy policy_;
};

/// The same from pages. Blocks end where the keys do, and not where pages do, so each row has a place of its own.
template <AttentionConfig C, class Stage>
class PageRowSource {
 public:
  TILERY_DEVICE PageRowSource(const AttentionParams& p, const HeadInput& input, const AttentionTile& tile)
      : pages_(p.pages), input_(input), tile_(tile), key_(tile.key_end) {
    look_ahead();
  }

  TILERY_DEVICE void next_block() {
#pragma unroll
    for (int i = 0; i < rows; ++i)
      places_[i] = ahead_[i].page < pages_.count ? input_.steps.to(ahead_[i].page, ahead_[i].slot) : RowSteps::none;
    look_ahead();
  }

  TILERY_DEVICE void fill(Stage& stage, int column, ptx::Mbarrier& landed) const {
    constexpr int bytes = size_bytes(C.cache);
    stage.gather(input_.rows.at(0, tile_.kv_head, 0) + column * bytes, input_.steps.unit_bytes, places_,
                 (input_.columns - column) * bytes, landed);
  }

 private:
  static constexpr int rows = Stage::rows_per_lane;

  /// The table is read a block ahead.
  TILERY_DEVICE void look_ahead() {
    key_ -= C.tile_keys;
#pragma unroll
    for (int i = 0; i < rows; ++i) {
      const int key = key_ + Stage::row_of_lane(i);
      ahead_[i] = find_page(pages_, tile_.sequence, key, key >= tile_.key_begin);
    }
  }

  const PageParams& pages_;
  const HeadInput& input_;
  const AttentionTile& tile_;
  int key_;
  PageSlot ahead_[rows];
  u32 places_[rows];
};

/// The same in boxes, one for each lane. They are lined up with the pages, so the first and the last reach past the
/// block.
template <AttentionConfig C, class Stage>
class PageBoxSource {
 public:
  TILERY_DEVICE PageBoxSource(const AttentionParams& p, const HeadInput& input, const AttentionTile& tile)
      : pages_(p.pages),
        map_(input.map),
        tile_(tile),
        row_(static_cast<int>(ptx::lane_index()) * page_box_rows - tile.key_end % page_box_rows),
        key_(tile.key_end + row_) {
    look_ahead();
  }

  TILERY_DEVICE void next_block() {
    now_ = ahead_;
    look_ahead();
  }

  TILERY_DEVICE void fill(Stage& stage, int column, ptx::Mbarrier& landed) const {
    if (ptx::lane_index() == 0) Stage::expect(round_up(C.tile_keys - row_, page_box_rows), landed);
    ptx::sync_warp();
    if (row_ < C.tile_keys) {
      const int page = now_.page < pages_.count ? static_cast<int>(now_.page) : -1;
      stage.load_rows(row_, map_, {column, static_cast<int>(now_.slot), tile_.kv_head}, page, landed,
                      ptx::CachePolicy::normal);
    }
    ptx::sync_warp();
  }

 private:
  TILERY_DEVICE void look_ahead() {
    key_ -= C.tile_keys;
    ahead_ = find_page(pages_, tile_.sequence, key_, row_ < C.tile_keys && key_ + page_box_rows > tile_.key_begin);
  }

  const PageParams& pages_;
  const TensorMap& map_;
  const AttentionTile& tile_;
  int row_;  // Of the block, where this lane's box begins.
  int key_;
  PageSlot now_;
  PageSlot ahead_;
};

template <AttentionConfig C, class Stage>
using BlockSource =
    Either<C.gathers(), PageRowSource<C, Stage>, Either<C.has_pages(), PageBoxSource<C, Stage>, BoxSource<C, Stage>>>;

}  // namespace tilery
