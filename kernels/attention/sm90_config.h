// Attention on Hopper as the host and the device both see it: what is compiled in, and what is passed.
#pragma once

#include "parts/operands.h"
#include "schedule/attention.h"

namespace tilery {

enum class MaskKind : unsigned char { none, boolean, bf16, fp16, fp32 };

/// What happens to a score before the softmax, besides causality and the window.
struct ScoreRules {
  bool scales = false;  // Otherwise the softmax does, which takes a positive scale and no rule that needs it.
  bool caps = false;
  bool alibi = false;
  MaskKind mask = MaskKind::none;
  bool dense_mask = false;  // Along the keys.

  bool operator==(const ScoreRules&) const = default;
  [[nodiscard]] TILERY_HOST_DEVICE constexpr bool needs_scaled_scores() const {
    return caps || alibi || mask > MaskKind::boolean;
  }
};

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

/// A tensor with a matrix for each head. Where sequences are packed, an origin is a row.
struct HeadTensor {
  char* data;  // Null if absent.
  i64 origin_stride_bytes;
  i64 head_stride_bytes;
  i64 row_stride_bytes;
  i64 column_stride_bytes;

  [[nodiscard]] TILERY_HOST_DEVICE char* at(int origin, int head, int row) const {
    return data + origin * origin_stride_bytes + head * head_stride_bytes + row * row_stride_bytes;
  }
};

struct SequenceParams {
  u32 count;
  int queries;  // Of each or, if they are packed, of all.
  int keys;
  StridedVector q_bounds;  // Of int32. Absent unless they are packed.
  StridedVector kv_bounds;
};

struct AttentionParams {
  TensorMap q;  // Their axes are the column, the token, the head and the origin.
  TensorMap k;
  TensorMap v;
  AttentionOrder order;
  SequenceParams sequences;
  u32 ctas;
  u32* tickets;  // It is 0 between launches.
  float scale;
  float softcap;
  float scale_over_softcap;
  int v_dim;
  HeadTensor out;
  HeadTensor lse;
  HeadTensor mask;
  HeadTensor slopes;  // By the index of the sequence.
  StridedVector sinks;
  DType sink_type;
};

}  // namespace tilery
