// Where the stages of a tile come from: boxes by TMA, for one thread, or single rows by cp.async, for a whole warp.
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
      AttentionShared<C>::Q::prefetch(p_.q.map, {0, row, tile.head}, tile.q_origin);
    TILERY_ROLLED
    for (int row = tile.row; row < tile.row + C.tile_q(); row += C.group_rows) {
      const u32 slot = ring_.wait_empty();
      if (row + C.group_rows <= 0) {
        ring_.full(slot).arrive();
      } else if constexpr (C.serves) {
        const WarpRows<true> rows{p_.order, tile, row + static_cast<int>(ptx::lane_index())};
        const auto row_at = [&](int i) {
          return rows.has(i * warp_threads) ? rows.in(p_.q.rows, tile.q_origin, i * warp_threads) : nullptr;
        };
        shared_.q[slot].gather(row_at, p_.q.columns * size_bytes(C.input), ring_.full(slot));
      } else {
        shared_.q[slot].load(p_.q.map, {0, row, tile.head}, tile.q_origin, ring_.full(slot),
                             ptx::policy_for(p_.order.v_tiles == 1));
      }
    }
  }

 private:
  const AttentionParams& p_;
  AttentionShared<C>& shared_;
  Ring<AttentionShared<C>::q_slots> ring_;
};

/// The blocks of a tile, from its last to its first.
template <AttentionConfig C>
class BoxSource {
 public:
  TILERY_DEVICE BoxSource(const AttentionParams& p, const AttentionTile& tile)
      : tile_(tile), key_(tile.key_end), policy_(ptx::policy_for(C.serves && p.reads_keys_once)) {}

  TILERY_DEVICE void next_block() { key_ -= C.tile_keys; }

  template <class Stage>
  TILERY_DEVICE void fill(Stage& stage, const HeadInput& input, int column, ptx::Mbarrier& landed) const {
    stage.load(input.map, {column, key_, tile_.kv_head}, tile_.kv_origin, landed, policy_);
  }

 private:
  const AttentionTile& tile_;
  int key_;
  ptx::CachePolicy policy_;
};

/// The same from pages. Blocks end where the keys do, and not where pages do, so each row has an address of its own.
/// The table is read a block ahead.
template <AttentionConfig C>
class PageSource {
 public:
  TILERY_DEVICE PageSource(const AttentionParams& p, const AttentionTile& tile)
      : pages_(p.pages), tile_(tile), key_(tile.key_end) {
    look_ahead();
  }

  TILERY_DEVICE void next_block() {
#pragma unroll
    for (int i = 0; i < rows; ++i) now_[i] = ahead_[i];
    look_ahead();
  }

  template <class Stage>
  TILERY_DEVICE void fill(Stage& stage, const HeadInput& input, int column, ptx::Mbarrier& landed) const {
    HeadTensor from_column = input.rows;
    from_column.data += column * size_bytes(C.cache);
    stage.gather([&](int i) { return now_[i].in(from_column, pages_, tile_.kv_head); },
                 (input.columns - column) * size_bytes(C.cache), landed);
  }

 private:
  static constexpr int rows = AttentionShared<C>::K::rows_per_lane;

  TILERY_DEVICE void look_ahead() {
    key_ -= C.tile_keys;
#pragma unroll
    for (int i = 0; i < rows; ++i) {
      const int key = key_ + smaller(i * warp_threads + static_cast<int>(ptx::lane_index()), C.tile_keys - 1);
      ahead_[i] = find_page(pages_, tile_.sequence, key, key >= tile_.key_begin);
    }
  }

  const PageParams& pages_;
  const AttentionTile& tile_;
  int key_;
  PageSlot now_[rows];
  PageSlot ahead_[rows];
};

}  // namespace tilery
