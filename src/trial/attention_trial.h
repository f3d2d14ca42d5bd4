// Runs attention on made-up inputs, checks it and times it: what `tilery attention` and `tilery selftest` do.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tilery/attention.h"
#include "trial/gemm_trial.h"

namespace tilery {

/// Scores are described for the default scale.
enum class AttentionFill : unsigned char {
  normal,
  flat,      // q is 0 and v holds small integers. Only the division rounds, so one key among thousands shows.
  ones,      // q is 0 and v is 1.
  counting,  // q is 0, and all of value j is j + 1.
  peaked,    // Scores have a deviation of 8, so a few keys make each result.
  rising,    // Scores grow along the keys, by many powers of two in each block.
  falling,   // A kernel takes the last keys first, so these keep moving its reference.
  negative,  // Scores lie near -200, where an exponential with no reference is 0.
};

enum class MaskFill : unsigned char {
  random,   // It also hides whole rows. If it is added, some rows hold the lowest finite number.
  padding,  // It hides the first few keys and more than the last half, whose K is NaN.
};

struct TrialMask {
  DType type = DType::boolean;
  std::string axes = "bhqk";  // Those that it is not broadcast along. It has none before the first of them.
  MaskFill fill = MaskFill::random;
  Storage storage;
};

enum class Slopes : unsigned char { none, per_head, per_sequence };

/// The matrices of a Storage are (heads, dim), so this is (batch, heads, seq, dim) in memory.
inline constexpr Storage heads_first{.inner_batch_axes = 1};

/// How many scales each 8-bit tensor has.
enum class HeadScales : unsigned char {
  none,
  number,    // One, which the host passes.
  tensor,    // One, in the device's memory.
  per_head,  // Of that tensor.
  per_sequence_and_kv_head,
};

enum class TrialRotary : unsigned char { none, halves, interleaved };

/// `seq_kv` is its capacity, which is rounded up to whole pages.
struct TrialCache {
  // Before new tokens are added. As they are passed, so they may be bad ones. If there are none, none are passed.
  std::vector<std::int32_t> lengths;
  std::int64_t page_size = 0;   // Or no pages. They lie in a random order.
  std::int64_t new_tokens = 0;  // Of each sequence. If q is packed, any but 0 stands for as many as it has queries.
  TrialRotary rotary = TrialRotary::none;
  bool has_one_length = false;    // The first is passed as an integer.
  bool has_bad_pages = false;     // A third of the entries that are used name no page.
  std::optional<DType> new_type;  // If unset, that of q, or that of the cache if q has 8 bits.
  Storage new_storage;
  std::vector<std::int32_t> cu_seqlens_new;      // If there are any, `new_tokens` counts all.
  std::optional<std::int64_t> rotary_pairs;      // If unset, all that a head has.
  std::optional<std::int64_t> rotary_positions;  // If unset, enough.
  std::optional<DType> rotary_type;              // If unset, that of q.
};

struct AttentionCase {
  [[nodiscard]] bool is_packed() const { return !cu_seqlens_q.empty(); }
  [[nodiscard]] bool is_paged() const { return cache && cache->page_size > 0; }
  [[nodiscard]] std::int64_t sequences() const { return is_packed() ? std::ssize(cu_seqlens_q) - 1 : batch; }
  [[nodiscard]] std::int64_t capacity() const;
  [[nodiscard]] std::int64_t all_new_tokens() const;

  std::string name;
  std::int64_t batch = 1;
  std::int64_t seq_q = 0;
  std::int64_t seq_kv = 0;
  std::int64_t heads = 1;
  std::int64_t kv_heads = 1;
  std::int64_t dim = 0;
  std::optional<std::int64_t> v_dim;  // If unset, `dim`.
  DType type = bf16;
  AttentionFill fill = AttentionFill::normal;
  AttentionOptions options;  // Its tensors and its workspace play no part.
  // As they are passed, so they may be bad ones. With those of q, `seq_q` counts all queries and `batch` plays no
  // part. With those of k and no pages, `seq_kv` counts all keys.
  std::vector<std::int32_t> cu_seqlens_q;
  std::vector<std::int32_t> cu_seqlens_k;
  std::optional<TrialMask> mask;
  Slopes slopes = Slopes::none;
  std::optional<DType> sinks;  // Their type. Those of heads 1 and 2 are -inf and far above most scores.
  bool has_lse = true;
  Storage q;
  Storage k;
  Storage v;
  Storage out;
  Storage vectors;         // Of the log-sum-exp, the slopes, the sinks, the lengths, the scales and all tables.
  bool fused_qkv = false;  // The inputs are ranges of the heads of one tensor, which is stored as `q` says.
  bool shares_kv = false;  // The batch stride of k and v is 0.
  bool gives_workspace = false;
  std::uint64_t seed = 0;
  std::optional<DType> kv_type;   // If unset, `type`.
  std::optional<DType> out_type;  // If unset, `type`, or bf16 if that has 8 bits.
  HeadScales scales = HeadScales::per_head;
  std::optional<TrialCache> cache;
  bool latent = false;           // v is the first columns of k.
  bool has_zero_scales = false;  // Entries 0, 1, 2 and 3 of those of k, v, q and the result.
};

/// Safe from many threads. What is no part of the problem is NaN: the queries of a sequence without keys, the keys and
/// values of one without queries, those of no sequence, and the K of keys that the window or padding hides from all.
/// So are the unused slots and pages of a cache. Each element of a cache that does not end with the reference's bits
/// counts as wrong.
TrialReport run_trial(const AttentionCase& test, Device device, bool timed);

/// The part of `tilery selftest` for attention.
std::vector<AttentionCase> attention_cases(Device device);

}  // namespace tilery
