// How the host describes a call of attention to a kernel.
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
