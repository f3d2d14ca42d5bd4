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

/// Where gathered rows lie, in 32 bits: by page and slot, or by query and head.
struct RowSteps {
  static constexpr u32 none = ~0U;

  u32 unit_bytes;
  u32 outer_units;
  u32 inner_units;

  [[nodiscard]] TILERY_HOST_DEVICE u32 to(u32 outer, u32 inner) const {
    return outer * outer_units + inner * inner_units;
  }
};

/// Q, K or V. A kernel uses the map if it loads boxes, and the rest if it gathers rows.
struct HeadInput {
  TensorMap map;  // Its axes are the column, the token, the head and the origin.
  HeadTensor rows;
  RowSteps steps;
  int columns;
};

/// Of an 8-bit tensor.
struct HeadScaleParams {
  const char* data;  // Of fp32. If it is null, the scale is `value`.
  i64 sequence_stride_bytes;
  i64 head_stride_bytes;
  float value;
  bool by_kv_head;
};

struct CacheParams {
  StridedVector lengths;  // Of int32. If absent, all are `length`.
  int length;
  int capacity;
};

/// The origin of a paged K or V is its page.
struct PageParams {
  const char* table;  // Of int32. Null if there are no pages.
  i64 sequence_stride_bytes;
  i64 entry_stride_bytes;
  Divider size;
  u32 count;
};

struct SequenceParams {
  u32 count;
  int queries;  // Of each or, if they are packed, of all.
  int keys;
  StridedVector q_bounds;  // Of int32. Absent unless they are packed.
  StridedVector kv_bounds;
  CacheParams cache;
  int new_keys;         // Of each, which join those of the cache,
  bool bounds_are_new;  // unless `keys` and `kv_bounds` describe these.

  [[nodiscard]] TILERY_HOST_DEVICE bool are_alike() const {
    return q_bounds.data == nullptr && cache.lengths.data == nullptr;
  }
};

enum class KeyCuts : unsigned char { none, stream_k, fixed };

/// What the parts of cut tiles leave in the workspace for the merge. A row has a tile's columns in fp32, and then its
/// weight among the parts as two numbers: that is the second times e to the first.
struct PartParams {
  static constexpr int weight_floats = 8;  // So that rows stay on sectors.

  float* rows;
  int row_floats;
  HeadTensor cuts;  // PartRows for each row of the result and each tile of its columns. Absent if no merge follows.
};

/// What the rows of attention's result are, for the kernel that finishes them.
struct ResultParams {
  HeadTensor out;
  HeadTensor lse;
  int columns;
  StridedVector sinks;
  DType sink_type;
};

struct AttentionParams {
  HeadInput q;
  HeadInput k;
  HeadInput v;
  AttentionOrder order;
  SequenceParams sequences;
  u32 ctas;
  u32* tickets;  // It is 0 between launches.
  float scale;
  float softcap;
  float scale_over_softcap;
  ResultParams result;
  HeadTensor mask;
  HeadTensor slopes;  // By the index of the sequence.
  HeadScaleParams q_scale;
  HeadScaleParams k_scale;
  HeadScaleParams v_scale;
  HeadScaleParams out_scale;
  PageParams pages;
  bool reads_keys_once;
  KeyCuts cuts;
  CutSlots slots;
  PartParams parts;
};

}  // namespace tilery
