#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "tilery/gemm.h"

namespace tilery {

/// How many keys before and after its own position a query sees. An absent side has no limit. The position of query i
/// is i + seq_kv - seq_q, or i with `Causal::top_left`. Causality makes `right` 0.
struct Window {
  std::optional<std::int64_t> left{};
  std::optional<std::int64_t> right{};
};

/// What the codes of an 8-bit tensor are multiplied by: one number, or an fp32 tensor that broadcasts to
/// (batch, kv_heads). That of q or of the result may also broadcast to (batch, heads). None may be negative.
using HeadScale = std::variant<float, TensorView>;

/// How many tokens each sequence has in a cache: the same for all, or int32 (batch), which only the GPU reads.
using CacheLengths = std::variant<std::int64_t, TensorView>;

/// Turns pairs among the first 2 * `pairs` columns of a head: (x, y) becomes (x cos - y sin, y cos + x sin).
struct Rotary {
  TensorView cos;  // Both are (positions, pairs), of bf16, fp16 or fp32.
  TensorView sin;
  bool interleaved = false;  // Pair i is columns 2 i and 2 i + 1. Otherwise it is i and i + `pairs`.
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
  // int32 (batch + 1), where each sequence begins and the last ends. The tensors then have no batch axis. A GPU reads
  // these when the work runs, and never the host. Both or neither, but a cache needs only the first and keeps its axes.
  std::optional<TensorView> cu_seqlens_q{};
  std::optional<TensorView> cu_seqlens_k{};
  std::optional<TensorView> lse{};  // Written: the natural log-sum-exp, as fp32 (batch, heads, seq_q).
  // Lets a GPU sum fp16, e4m3 or int8 values in fp16, if min(seq_kv, left + right + 1) is at most 2048, where seq_kv
  // counts all keys of packed sequences, or a cache's capacity. At 2048 keys such a sum may be off by several percent.
  // One of fp16 values cannot overflow if 16 * keys * |v| is below 65504, and the others never do.
  // On an H100 these sums are slightly slower.
  bool fast_accumulate = false;
  bool check = false;  // Waits for the stream, and refuses the first bad length, page or scale. Always on for the CPU.
  std::optional<int> sm_limit{};
  Stream stream = nullptr;
  Workspace workspace{};                        // If absent, what is needed comes from the stream's memory pool.
  std::optional<CacheLengths> cache_seqlens{};  // Before `new_k` is added. Later slots never affect the result.
  // int32 (batch, pages of a sequence). k and v are then (pages, page size, heads, dim).
  std::optional<TensorView> page_table{};
  // Both or neither: (batch, tokens, kv_heads, dim), which are first written into k and v from `cache_seqlens` on. They
  // have the cache's type, or are bf16 or fp16 for one of 8 bits, and are then divided by its scale.
  std::optional<TensorView> new_k{};
  std::optional<TensorView> new_v{};
  std::optional<TensorView> cu_seqlens_new{};  // For those two, if q is packed. By default, `cu_seqlens_q`.
  // For q and `new_k`. Token i of either has the position `cache_seqlens` + i. As in FlashAttention, all queries have
  // that of the first unless there is causality or a window.
  std::optional<Rotary> rotary{};
  std::optional<HeadScale> q_scale{};  // Each is for a tensor of 8 bits only, and is 1 if absent.
  // If v is the first columns of k, each of these two is the other's default. With a `new_k` of 16 bits, they must then
  // be the same number or the same view.
  std::optional<HeadScale> k_scale{};
  std::optional<HeadScale> v_scale{};
  std::optional<HeadScale> out_scale{};  // The result is divided by it, and saturates.
  bool batch_invariant = false;  // A sequence's bits depend on no other sequence, and on no capacity or page size.
  std::optional<std::string> kernel{};  // "sm90_attention", or "portable", which is the default on all but Hopper.
};

/// out = softmax(scale * q k^T) v, for tensors of (batch, seq, heads, dim) with any strides. Neighbouring heads of q
/// share one of k and v. A query that sees no key gets 0, and a log-sum-exp of -inf. If v is the first columns of k, as
/// in latent attention, queries of 16 bits read a cache only once.
void attention(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& out,
               const AttentionOptions& options = {});

/// What that call takes in `options.workspace`: 0, unless an input must be copied or keys may be split among SMs. Given
/// too little for the latter, a call on a cache splits none, one that is `batch_invariant` is refused, and any other
/// turns to the stream's memory pool. This also compiles and loads the kernels.
std::size_t attention_workspace_bytes(const TensorView& q, const TensorView& k, const TensorView& v,
                                      const TensorView& out, const AttentionOptions& options = {});

/// Attention over some of the keys.
struct PartialAttention {
  TensorView out;  // (batch, seq, heads, dim) or (tokens, heads, dim), of bf16, fp16 or fp32.
  TensorView lse;  // fp32 (batch, heads, seq) or (heads, tokens).
};

/// Attention over the keys of both. A part whose log-sum-exp is -inf plays no part, whatever its `out` holds. The
/// tensors of `merged` may be those of `a` or of `b`.
void merge_attention(const PartialAttention& a, const PartialAttention& b, const PartialAttention& merged,
                     Stream stream = nullptr);

}  // namespace tilery
