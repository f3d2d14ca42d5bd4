#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "tilery/gemm.h"

namespace tilery {

/// How many keys before and after its own position a query sees. An absent side has no limit. The position of query i
/// is i + seq_kv - seq_q, or i with `Causal::top_left`. Causality makes `right` 0.
struct Window {
  std::optional<std::int64_t> left{};
  std::optional<std::int64_t> right{};
};

struct AttentionOptions {
  Causal causal = Causal::none;
  std::optional<float> scale{};  // 1 / sqrt(dim of q), if absent.
  Window window{};
  std::optional<float> softcap{};            // A scaled score x becomes softcap * tanh(x / softcap). 0 is no cap.
  std::optional<TensorView> alibi_slopes{};  // fp32 (heads) or (batch, heads). A score loses slope * |position - key|.
  std::optional<TensorView> sinks{};         // bf16, fp16 or fp32 (heads): the score of one more key, whose value is 0.
  // Broadcast to (batch, heads, seq_q, seq_kv). Boolean, where true attends, or else bf16, fp16 or fp32, and added.
  std::optional<TensorView> mask{};
  // Both or neither: int32 (batch + 1), where each sequence begins and the last ends. The tensors then have no batch
  // axis. A GPU reads these when the work runs, and never the host.
  std::optional<TensorView> cu_seqlens_q{};
  std::optional<TensorView> cu_seqlens_k{};
  std::optional<TensorView> lse{};  // Written: the natural log-sum-exp, as fp32 (batch, heads, seq_q).
  // Lets a GPU sum fp16 values in fp16, if min(seq_kv, left + right + 1) is at most 2048, where seq_kv counts all keys
  // of packed sequences. So a sequence's bits may differ alone and packed. At 2048 keys such a sum may be off by
  // several percent. It cannot overflow if 16 * keys * |v| is below 65504.
  bool fast_accumulate = false;
  bool check = false;  // Waits for the stream, and refuses the first bad one of `cu_seqlens`. Always on for the CPU.
  std::optional<int> sm_limit{};
  Stream stream = nullptr;
  Workspace workspace{};  // If absent, what is needed comes from the stream's memory pool.
};

/// out = softmax(scale * q k^T) v, for tensors of (batch, seq, heads, dim) with any strides. Neighbouring heads of q
/// share one of k and v. A query that sees no key gets 0, and a log-sum-exp of -inf.
void attention(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& out,
               const AttentionOptions& options = {});

/// What that call takes in `options.workspace`: 0, unless an input must be copied. It also compiles and loads the
/// kernels.
std::size_t attention_workspace_bytes(const TensorView& q, const TensorView& k, const TensorView& v,
                                      const TensorView& out, const AttentionOptions& options = {});

}  // namespace tilery
