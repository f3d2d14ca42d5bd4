#pragma once

#include "attention/sm90_config.h"
#include "parts/ring.cuh"
#include "parts/staging.cuh"
#include "ptx/wgmma.cuh"

namespace tilery {

/// Some tokens of one head, as a panel for each 64 columns.
template <int Panels, int Rows>
struct alignas(swizzle_atom_bytes) HeadTile {
  static constexpr int panel_bytes = Rows * panel_row_bytes;

  /// For one thread. What lies outside the map is zeros.
  TILERY_DEVICE void load(const TensorMap& map, ptx::BoxOrigin at, int origin, ptx::Mbarrier& landed,
                          ptx::CachePolicy policy) {
    landed.arrive_and_expect(sizeof panels);
#pragma unroll
    for (int panel = 0; panel < Panels; ++panel, at.x += AttentionConfig::panel_columns)
      ptx::tma_load(panels[panel], map, at, origin, landed, policy);
  }

  /// As an operand whose K runs along the head, or along the tokens.
  [[nodiscard]] TILERY_DEVICE u64 descriptor(bool k_major) const {
    return ptx::matrix_descriptor(this, k_major ? 16 : panel_bytes, swizzle_atom_bytes);
  }

  /// The bytes by which so many MMAs move on.
  TILERY_DEVICE static constexpr u32 along_head(int steps) { return steps / 4 * panel_bytes + steps % 4 * 32; }
  TILERY_DEVICE static constexpr u32 along_tokens(int steps) { return steps * 16 * panel_row_bytes; }

  char panels[Panels][panel_bytes];
};

template <AttentionConfig C>
struct AttentionShared {
  using Q = HeadTile<C.q_panels(), C.group_rows>;
  using K = HeadTile<C.k_panels(), C.tile_keys>;
  using V = HeadTile<C.v_panels(), C.tile_keys>;
  static constexpr int q_slots = C.q_stages * C.groups;  // The warpgroups have them in turn.
  static constexpr int queue_slots = 4;

  Q q[q_slots];
  K k[C.k_stages];
  V v[C.v_stages];
  StagingPanel staging[C.groups * warpgroup_warps];
  AttentionTile tiles[queue_slots];
  RingBarriers<queue_slots> queue;
  RingBarriers<q_slots> q_ring;
  RingBarriers<C.k_stages> k_ring;
  RingBarriers<C.v_stages> v_ring;
  ptx::Mbarrier tile_wanted;
};

}  // namespace tilery
