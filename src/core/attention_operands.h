#pragma once

#include <cstdint>
#include <optional>

#include "tilery/tensor.h"

namespace tilery {

inline constexpr std::int64_t max_attention_tokens = 1 << 29;  // Along one axis. Sums of positions then fit 32 bits.
inline constexpr std::int64_t max_qk_dim = 576;
inline constexpr std::int64_t max_v_dim = 512;
// The most keys that a query may see if its sums are fp16. Their error grows with each key, until they stop growing.
inline constexpr std::int64_t max_fp16_sum_keys = 2048;

/// A call of `attention` that has been validated.
struct AttentionOperands {
  // (batch, seq, heads, dim), all bf16 or all fp16. With `cu_seqlens`, the batch is 1 and holds all sequences.
  TensorView q;
  TensorView k;
  TensorView v;
  TensorView out;
  std::optional<TensorView> lse;           // (batch, heads, seq_q)
  std::optional<TensorView> mask;          // (batch, heads, seq_q, seq_kv). Never with `cu_seqlens`.
  std::optional<TensorView> alibi_slopes;  // (sequences, heads)
  std::optional<TensorView> sinks;         // (heads)
  // Each is clamped to the tokens, and then raised to the greatest before it. A query in no sequence sees no key.
  std::optional<TensorView> cu_seqlens_q;
  std::optional<TensorView> cu_seqlens_k;
  float scale = 1;    // Finite.
  float softcap = 0;  // Or none.
  // The window, with causality as a `right` of 0. Both are from 0 to `max_attention_tokens`, which hides nothing.
  int left = max_attention_tokens;
  int right = max_attention_tokens;
  bool top_left = false;
  bool fast_accumulate = false;  // Only for fp16, and where no query can see more than `max_fp16_sum_keys`.
  std::optional<int> sm_limit;

  [[nodiscard]] std::int64_t sequences() const { return cu_seqlens_q ? cu_seqlens_q->shape[0] - 1 : q.shape[0]; }
};

}  // namespace tilery
