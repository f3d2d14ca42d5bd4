// Attention on Hopper. Each persistent CTA has warps that load, and up to four warpgroups that take turns at the tensor
// cores. In its turn a warpgroup starts the scores of one block of keys, and the values of the block before. It then
// takes the softmax while the others' products run. That goes on across tiles.
#pragma once

#include "attention/sm90_loading.cuh"
#include "attention/sm90_products.cuh"
#include "attention/store.cuh"
#include "attention/weighing.cuh"
#include "parts/turns.cuh"

namespace tilery {

template <AttentionConfig C>
class AttendingWarp {
 public:
  TILERY_DEVICE AttendingWarp(const AttentionParams& p, AttentionShared<C>& shared, u32 warp)
      : p_(p),
        shared_(shared),
        warp_(warp),
        queue_(shared.queue),
        turns_(warp / warpgroup_warps),
        scores_(shared, warp_row() / C.group_rows),
        values_(shared, v_group()),
        softmax_(C.rules.scales ? 1 : p.scale) {}

  TILERY_DEVICE void run() {
    TILERY_ROLLED
    while (true) {
      const u32 slot = queue_.wait_full();
      const AttentionTile& tile = shared_.tiles[slot];
      const auto blocks = static_cast<int>(ptx::uniform(tile.blocks));
      const auto hidden = static_cast<int>(ptx::uniform(hidden_blocks<C>(p_.order, tile, warp_row())));
      if (blocks == 0 || hidden > 0) {
        pass_over(hidden);
        if (blocks == 0) break;
      }
      if (hidden == blocks) {
        scores_.take_queries();
        scores_.release_queries();
        release_tile(slot);
        continue;
      }
      const Rows rows{p_.order, tile, static_cast<int>(ptx::uniform(tile.row)) + warp_row()};
      Rules rules{p_, tile, rows};
      int left = blocks - hidden;
      int key = static_cast<int>(ptx::uniform(tile.key_end)) - (hidden + 1) * C.tile_keys;
      first_block(tile, rows, rules, key, left == 1);
      TILERY_ROLLED
      while (--left > 0) next_block(rules, key -= C.tile_keys, left == 1);
      if constexpr (C.q_stages > 1) scores_.release_queries();
      unfinished_ = slot;
    }
    turns_.finish();
  }

 private:
  using Rows = WarpRows<C.serves>;
  using Rules = RulesOf<C>;
  static constexpr u32 no_tile = ~0U;

  [[nodiscard]] TILERY_DEVICE u32 v_group() const { return C.v_groups > 1 ? warp_ / warpgroup_warps : 0; }
  [[nodiscard]] TILERY_DEVICE int warp_row() const {
    return static_cast<int>(warp_ - v_group() * warpgroup_warps) * 16;
  }

  TILERY_DEVICE void next_block(Rules& rules, int key, bool last) {
    scores_.wait_for_keys();
    turns_.wait();
    scores_.start();
    values_.wait_for_values();
    values_.start();
    ptx::wgmma_commit();
    turns_.pass();
    rules.fetch(key);

    ptx::wgmma_wait<0>();
    scores_.finish();
    release_only_queries(last);
    values_.finish();
    weigh_block(softmax_, rules, rules.band, scores_.values, key, values_.weight_keeper(), values_.sums);
  }

  /// The tile before is stored while these scores are computed.
  TILERY_DEVICE void first_block(const AttentionTile& tile, const Rows& rows, Rules& rules, int key, bool last) {
    turns_.wait();
    if (unfinished_ != no_tile) {
      values_.wait_for_values();
      values_.start();
      ptx::wgmma_commit();
      start_first_scores();
      ptx::wgmma_wait<1>();
      store_unfinished();
      ptx::wgmma_wait<0>();
    } else {
      start_first_scores();
      ptx::wgmma_wait<0>();
    }
    rules.set_code_scales(code_scales<C>(p_, tile, rows));
    rules.fetch(key);
    scores_.finish();
    values_.begin_tile();
    release_only_queries(last);
    rules(scores_.values, key);
    rules.band(scores_.values, key);
    if constexpr (C.has_codes()) softmax_.set_scales(rules.softmax_scales());
    softmax_.reset();
    softmax_.move_references(scores_.values);
    softmax_.add(scores_.values, values_.weight_keeper());
  }

  /// If they have one stage, the next are loaded as soon as can be. Otherwise the loop is spared the test.
  TILERY_DEVICE void release_only_queries(bool last) {
    if constexpr (C.q_stages == 1) scores_.release_queries(last);
  }

  TILERY_DEVICE void start_first_scores() {
    scores_.take_queries();
    scores_.wait_for_keys();
    scores_.start();
    ptx::wgmma_commit();
    turns_.pass();
  }

  /// Finishes the tile before, and lets so many blocks go by. That takes a turn for each, and at least one.
  TILERY_DEVICE void pass_over(int blocks) {
    turns_.wait();
    if (unfinished_ != no_tile) {
      values_.wait_for_values();
      values_.start();
      ptx::wgmma_commit();
      turns_.pass();
      ptx::wgmma_wait<0>();
      store_unfinished();
    } else {
      turns_.pass();
    }
    TILERY_ROLLED
    for (int block = 0; block < blocks; ++block) {
      if (block > 0) {
        turns_.wait();
        turns_.pass();
      }
      scores_.pass_over();
      values_.pass_over();
    }
  }

  TILERY_DEVICE void store_unfinished() {
    values_.finish();
    const AttentionTile tile = shared_.tiles[unfinished_];
    release_tile(unfinished_);
    unfinished_ = no_tile;
    ResultStore<C>{p_, tile, warp_row(), static_cast<int>(v_group()) * C.tile_v, values_.sums}.store(
        softmax_, shared_.staging.at(warp_));
  }

  TILERY_DEVICE void release_tile(u32 slot) {
    ptx::sync_warp();
    queue_.release_privately(slot);
  }

  const AttentionParams& p_;
  AttentionShared<C>& shared_;
  u32 warp_;
  Ring<AttentionShared<C>::queue_slots> queue_;
  Rotation<C.takes_turns() ? C.groups : 1> turns_;
  ScoreProduct<C> scores_;
  ValueProduct<C> values_;
  SoftmaxOf<C> softmax_;
  u32 unfinished_ = no_tile;  // Its slot in the queue. The weights of its last block are yet to meet their values.
};

template <AttentionConfig C>
TILERY_DEVICE void set_up(const AttentionParams& p, AttentionShared<C>& shared, u32 warp) {
  using Shared = AttentionShared<C>;
  constexpr int warps = C.groups * warpgroup_warps;
  constexpr int q_threads = C.serves ? warp_threads : 1;
  constexpr int kv_threads = C.gathers() ? warp_threads : 1;
  if (warp == 0) Ring<Shared::q_slots>::template init<1>(shared.q_ring, {}, 0, q_threads, C.v_groups * warpgroup_warps);
  if (warp == 1) shared.k_barriers.init(kv_threads, C.widening_warps(), warps);
  if (warp == 2) shared.v_barriers.init(kv_threads, C.widening_warps(), warps);
  if (warp == 3) Ring<Shared::queue_slots>::template init<1>(shared.queue, {}, 0, 1, warps + Helpers<C>::queue_readers);
  if (warp == 4) shared.tile_wanted.init(1);
  if (warp == 0 ? !C.serves : warp < 3 && !C.gathers())
    ptx::prefetch_tensor_map((warp == 0 ? p.q : warp == 1 ? p.k : p.v).map);
  ptx::publish_mbarriers();
}

template <AttentionConfig C>
TILERY_DEVICE void sm90_attention(const AttentionParams& p) {
  static_assert(sizeof(AttentionShared<C>) == C.shared_bytes());
  constexpr int helper_warps = C.helper_groups() * warpgroup_warps;
  auto& shared = ptx::dynamic_shared<AttentionShared<C>>();
  const u32 warp = ptx::warp_index();
  if (ptx::elect_one()) set_up(p, shared, warp);
  ptx::sync_cta();

  if (warp < warpgroup_warps) {
    if constexpr (C.moves_registers()) ptx::shrink_registers<C.loader_registers()>();
    Helpers<C>{p, shared}.load(warp);
  } else if (warp >= helper_warps) {
    if constexpr (C.moves_registers()) ptx::grow_registers<C.consumer_registers()>();
    ptx::wait_for_earlier_grids();
    AttendingWarp<C>{p, shared, warp - helper_warps}.run();
  } else if constexpr (C.has_widening_group()) {
    ptx::shrink_registers<C.widener_registers()>();
    Helpers<C>{p, shared}.widen(warp - warpgroup_warps);
  }
}

}  // namespace tilery
