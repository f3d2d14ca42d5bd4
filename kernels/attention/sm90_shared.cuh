#pragma once

#include "attention/sm90_head_tile.cuh"
#include "parts/ring.cuh"
#include "parts/staging.cuh"

namespace tilery {

/// Of the stages of K or of V. Codes that are to be widened have `landed` before their stage is full.
template <HeadForm F, int Stages>
struct BlockBarriers {
  TILERY_DEVICE void init(u32 loading_threads, u32 widening_warps, u32 reading_warps) {
    Ring<Stages>::template init<1>(ring, {}, 0, F.is_widened() ? widening_warps : loading_threads, reading_warps);
#pragma unroll
    for (int stage = 0; F.is_widened() && stage < Stages; ++stage) codes.full[stage].init(loading_threads);
  }

  TILERY_DEVICE ptx::Mbarrier& landed(u32 stage) { return (F.is_widened() ? codes : ring).full[stage]; }

  RingBarriers<Stages> ring;
  RingBarriers<Stages> codes;
};

template <class T, int Count>
struct Several {
  TILERY_DEVICE T& operator[](u32 index) { return items[index]; }
  TILERY_DEVICE T* at(u32 index) { return items + index; }

  T items[Count];
};

template <class T>
struct Several<T, 0> {
  TILERY_DEVICE T* at(u32 /*index*/) { return nullptr; }
};

template <AttentionConfig C>
struct AttentionShared {
  using Q = HeadTile<C.q_form(), C.group_rows>;
  using K = HeadTile<C.k_form(), C.tile_keys>;
  using V = HeadTile<C.v_form(), C.tile_keys>;
  static constexpr int q_slots = C.q_stages * C.row_groups();  // The warpgroups have them in turn.
  static constexpr int v_stages = C.latent ? C.k_stages : C.v_stages;
  static constexpr int queue_slots = 4;

  Q q[q_slots];
  K k[C.k_stages];
  [[no_unique_address]] Several<V, C.v_stages> v;
  [[no_unique_address]] Several<StagingPanel, C.stages_result() ? C.groups * warpgroup_warps : 0> staging;
  AttentionTile tiles[queue_slots];
  RingBarriers<queue_slots> queue;
  RingBarriers<q_slots> q_ring;
  BlockBarriers<C.k_form(), C.k_stages> k_barriers;
  BlockBarriers<C.v_form(), v_stages> v_barriers;
  ptx::Mbarrier tile_wanted;
};

}  // namespace tilery
