#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <optional>

#include "tilery/tensor.h"

namespace tilery {

inline constexpr std::int64_t max_attention_tokens = 1 << 29;  // Along one axis. Sums of positions then fit 32 bits.
inline constexpr std::int64_t max_qk_dim = 576;
inline constexpr std::int64_t max_v_dim = 512;
// The most keys that a query may see if its sums are fp16. Their error grows with each key, until they stop growing.
inline constexpr std::int64_t max_fp16_sum_keys = 2048;

/// Of two views of one rank whose other axes have the same sizes.
inline bool is_first_columns(const TensorView& part, const TensorView& whole) {
  for (int axis = 0; axis < whole.rank(); ++axis) {
    if (whole.shape[axis] > 1 && whole.strides[axis] != part.strides[axis]) return false;
  }
  return whole.data == part.data && part.shape[-1] <= whole.shape[-1];
}

/// The reciprocal of a subnormal number would overflow.
inline bool is_scale(float value) { return value == 0 || (value > 0 && std::isnormal(value)); }
inline constexpr const char* scale_rule = "must be finite, and 0 or at least 2^-126. Leave it unset for 1.";

/// A scale of an 8-bit tensor: `value`, or else an fp32 view of (sequences, heads) or (sequences, kv_heads). Dividing
/// by a scale of 0 gives the code 0.
struct ScaleOperand {
  float value = 1;                   // It `is_scale`.
  std::optional<TensorView> tensor;  // A negative entry makes NaN of the results that depend on it.
};

struct RotaryOperand {
  TensorView cos;  // (positions, pairs), of one type and with at least one position. Later positions take the last.
  TensorView sin;
  bool interleaved = false;
  bool queries_advance = false;  // Otherwise all queries of a sequence have the position of the first.
};

enum class AttentionKernel : unsigned char { any, sm90, portable };

/// A call of `attention` that has been validated.
struct AttentionOperands {
  // (batch, seq, heads, dim). If sequences are packed, the batch is 1 and holds them all. With a `page_table`, k and v
  // are (pages, page size, heads, dim). k and v have one type: that of q, or any of 8 bits if q has 16, or the other
  // FP8 type. The result has 8 bits, or else the type of q, or 16 bits if q has 8.
  TensorView q;
  TensorView k;
  TensorView v;
  TensorView out;
  std::optional<TensorView> lse;           // (batch, heads, seq_q)
  std::optional<TensorView> mask;          // (batch, heads, seq_q, capacity). Never with `cu_seqlens`.
  std::optional<TensorView> alibi_slopes;  // (sequences, heads)
  std::optional<TensorView> sinks;         // (heads)
  // Each is clamped to the tokens, and then raised to the greatest before it. A query in no sequence sees no key. With
  // a `page_table`, those of k only give lengths, and are clamped to `max_attention_tokens`.
  std::optional<TensorView> cu_seqlens_q;
  std::optional<TensorView> cu_seqlens_k;
  float scale = 1;    // Finite.
  float softcap = 0;  // Or none.
  // The window, with causality as a `right` of 0. Both are from 0 to `max_attention_tokens`, which hides nothing.
  int left = max_attention_tokens;
  int right = max_attention_tokens;
  bool top_left = false;
  // Only for v of fp16, e4m3 or int8, not with `batch_invariant`, and if no query can see over `max_fp16_sum_keys`.
  bool fast_accumulate = false;
  std::optional<int> sm_limit;

  // A sequence has room for `capacity()` keys, or for what `cu_seqlens_k` gives it if that is less. Its length is
  // clamped to that room. With its new tokens added it is clamped again, so those that find no room are dropped.
  std::optional<TensorView> cache_seqlens;     // (sequences)
  std::int64_t cached = max_attention_tokens;  // The length of all, if there is no such view.
  // (sequences, pages of each). A page that the cache does not have reads as zeros, and takes no writes.
  std::optional<TensorView> page_table;
  // (batch, tokens, kv_heads, dim), with a batch of 1 if q is packed. Never with `cu_seqlens_k`. Their type is that of
  // k, or 16 bits if k has 8.
  std::optional<TensorView> new_k;
  std::optional<TensorView> new_v;           // Absent if v is the first columns of k, as `new_k` then fills both.
  std::optional<TensorView> cu_seqlens_new;  // Present if q is packed and there is a `new_k`.
  std::optional<RotaryOperand> rotary;       // Only with `new_k`, and if neither it nor q has 8 bits.
  ScaleOperand q_scale;
  ScaleOperand k_scale;
  ScaleOperand v_scale;
  ScaleOperand out_scale;
  bool batch_invariant = false;
  bool may_cut_keys = true;  // Not if the caller's workspace has no room for the parts.
  AttentionKernel kernel = AttentionKernel::any;

  [[nodiscard]] std::int64_t sequences() const { return cu_seqlens_q ? cu_seqlens_q->shape[0] - 1 : q.shape[0]; }
  [[nodiscard]] bool has_packed_keys() const { return cu_seqlens_k && !page_table; }
  /// Each packed sequence then has as many keys as queries.
  [[nodiscard]] bool shares_boundaries() const {
    return cu_seqlens_q && cu_seqlens_k && is_first_columns(*cu_seqlens_q, *cu_seqlens_k);
  }
  /// At most `max_attention_tokens`.
  [[nodiscard]] std::int64_t capacity() const { return k.shape[1] * (page_table ? page_table->shape[1] : 1); }
  [[nodiscard]] bool has_cache() const { return cache_seqlens || cached < max_attention_tokens || page_table; }
  [[nodiscard]] bool appends() const { return new_k && !new_k->empty(); }
  [[nodiscard]] bool is_latent() const { return is_first_columns(v, k); }
};

/// A call of `merge_attention` that has been validated: its two parts, and then their merge.
struct MergeOperands {
  std::array<TensorView, 3> out;  // (batch, seq, heads, dim), all of one type.
  std::array<TensorView, 3> lse;  // (batch, heads, seq)
};

}  // namespace tilery
