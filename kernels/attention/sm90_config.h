// Attention on Hopper as the host and the device both see it: what is compiled in, and what that takes.
#pragma once

#include "parts/attention_params.h"

namespace tilery {

struct AttentionConfig {
  static constexpr int group_rows = 64;
  static constexpr int panel_columns = panel_row_bytes / 2;
  static constexpr int mma_k = 16;
  static constexpr int most_tile_v = 256;
  static constexpr int barrier_bytes = 1024;

  DType input;
  int dim;     // Of Q and K. This and the next two are multiples of 16.
  int tile_v;  // The columns of V and of the result that a tile has.
  int tile_keys;
  int groups;  // The warpgroups that multiply.
  int q_stages;
  int k_stages;
  int v_stages;
  int k_pieces = 1;  // The stages over which a block of K is spread, along its head.
  bool half_sums = false;
  bool whole_vectors = true;  // Rows of the result are dense, and start and end at multiples of 16 bytes.
  ScoreRules rules{};

  bool operator==(const AttentionConfig&) const = default;

  [[nodiscard]] TILERY_HOST_DEVICE constexpr int tile_q() const { return groups * group_rows; }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int threads() const { return (groups + 1) * warpgroup_threads; }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int q_panels() const { return ceil_div(dim, int{panel_columns}); }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int k_panels() const { return q_panels() / k_pieces; }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int v_panels() const { return ceil_div(tile_v, int{panel_columns}); }

  /// A weight may reach 2 to this power. It must fit its type, and leave room in the sums.
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int weight_bits() const { return input == bf16 ? 32 : half_sums ? 4 : 15; }

  [[nodiscard]] TILERY_HOST_DEVICE constexpr int shared_bytes() const {
    const int rows =
        (q_stages * q_panels() + 1) * tile_q() + (k_stages * k_panels() + v_stages * v_panels()) * tile_keys;
    return rows * panel_row_bytes + barrier_bytes;
  }

  [[nodiscard]] TILERY_HOST_DEVICE constexpr int registers() const { return 512 / (groups + 1) / 8 * 8; }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int loader_registers() const { return groups == 2 ? 40 : 32; }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int consumer_registers() const {
    return (registers() * (groups + 1) - loader_registers()) / groups / 8 * 8;
  }
};

}  // namespace tilery
