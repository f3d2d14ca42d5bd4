// What the two lists of the selftest's attention have in common.
#pragma once

#include <algorithm>
#include <array>
#include <iterator>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "attention/config.h"
#include "core/gpu.h"
#include "core/text.h"
#include "trial/attention_trial.h"
#include "trial/case_list.h"

namespace tilery {

/// Adds variations of one case to a list.
class AttentionVariations {
 public:
  AttentionVariations(std::vector<AttentionCase>& cases, std::string prefix, AttentionCase base)
      : cases_(cases), prefix_(std::move(prefix)), base_(std::move(base)) {}

  void operator()(std::string_view name, const auto& change) const {
    AttentionCase test = base_;
    change(test);
    name_case(test, concat(prefix_, name));
    cases_.push_back(std::move(test));
  }

 private:
  std::vector<AttentionCase>& cases_;
  std::string prefix_;
  AttentionCase base_;
};

struct HeadSizes {
  std::int64_t dim;
  std::int64_t v_dim;
  DType type;
  Causal causal;  // Of the small cases, which compile only one kernel for each.

  [[nodiscard]] std::string name() const { return concat(type, '_', dim, dim == v_dim ? "" : concat('_', v_dim)); }
  void apply(AttentionCase& test) const { test.dim = dim, test.v_dim = v_dim, test.type = type; }
};

inline constexpr auto head_sizes = std::to_array<HeadSizes>({{1, 1, fp16, Causal::bottom_right},
                                                             {8, 8, bf16, Causal::none},
                                                             {40, 40, bf16, Causal::top_left},
                                                             {64, 64, bf16, Causal::none},
                                                             {72, 72, fp16, Causal::none},
                                                             {96, 96, bf16, Causal::bottom_right},
                                                             {128, 128, bf16, Causal::bottom_right},
                                                             {128, 128, fp16, Causal::none},
                                                             {160, 160, fp16, Causal::none},
                                                             {192, 128, bf16, Causal::bottom_right},
                                                             {256, 256, fp16, Causal::bottom_right},
                                                             {320, 320, bf16, Causal::none},
                                                             {512, 512, bf16, Causal::bottom_right},
                                                             {576, 512, bf16, Causal::bottom_right},
                                                             {64, 256, bf16, Causal::none}});

inline constexpr auto attention_fills = std::to_array<std::pair<std::string_view, AttentionFill>>({
    {"flat", AttentionFill::flat},
    {"peaked", AttentionFill::peaked},
    {"rising", AttentionFill::rising},
    {"falling", AttentionFill::falling},
    {"negative", AttentionFill::negative},
});

/// Of which a quarter are 0.
inline std::vector<std::int32_t> random_lengths(char letter, int sequences, int limit) {
  std::vector<std::int32_t> all(sequences);
  for (int at = 0; at < sequences; ++at) {
    const std::uint64_t bits = random_bits(letter, at);
    all[at] = bits >> 62 == 0 ? 0 : static_cast<std::int32_t>(bits % limit);
  }
  return all;
}

/// Packs sequences with these numbers of queries and of keys.
inline void pack(AttentionCase& test, const std::vector<std::int32_t>& queries, const std::vector<std::int32_t>& keys) {
  test.cu_seqlens_q = test.cu_seqlens_k = {0};
  std::partial_sum(queries.begin(), queries.end(), std::back_inserter(test.cu_seqlens_q));
  std::partial_sum(keys.begin(), keys.end(), std::back_inserter(test.cu_seqlens_k));
  test.seq_q = test.cu_seqlens_q.back();
  test.seq_kv = test.cu_seqlens_k.back();
}

/// Likewise, with lengths below `limit`.
inline void pack_random(AttentionCase& test, int sequences, int limit) {
  pack(test, random_lengths('q', sequences, limit), random_lengths('k', sequences, limit));
}

/// Gives each sequence one of these lengths, and some unused room.
inline void use_cache(AttentionCase& test, std::vector<std::int32_t> lengths, std::int64_t page_size = 0,
                      std::int64_t new_tokens = 0) {
  test.batch = std::ssize(lengths);
  test.seq_kv = std::ranges::max(lengths) + (test.is_packed() && new_tokens > 0 ? test.seq_q : new_tokens) + 30;
  test.cache = {.lengths = std::move(lengths), .page_size = page_size, .new_tokens = new_tokens};
}

/// Packs only the queries, for a cache.
inline void pack_queries(AttentionCase& test, const std::vector<std::int32_t>& queries) {
  const std::int64_t capacity = test.seq_kv;
  pack(test, queries, {});
  test.cu_seqlens_k.clear();
  test.seq_kv = capacity;
}

/// A page size for each way of loading pages, if there is no left window.
inline constexpr auto page_loads = std::to_array<std::pair<std::string_view, int>>({{"boxes", 16}, {"rows", 24}});

/// With the usual heads, unless pages may come in boxes. Shared memory has room for those only with small heads.
inline void make_latent(AttentionCase& test) {
  const bool in_boxes = test.cache->page_size % page_box_rows == 0;
  test.latent = true, test.dim = in_boxes ? 96 : 576, test.v_dim = in_boxes ? 64 : 512, test.kv_heads = 1;
}

/// Lengths at each of these multiples of a box's rows, and one to either side.
inline std::vector<std::int32_t> lengths_around(const std::vector<std::int32_t>& multiples) {
  std::vector<std::int32_t> all;
  for (const std::int32_t length : multiples) all.insert(all.end(), {length - 1, length, length + 1});
  return all;
}

/// The types of q, of the cache and of the result.
struct ServingTypes {
  DType q;
  DType cache;
  DType out;

  [[nodiscard]] std::string name() const {
    return concat(cache == DType::int8 || out == DType::int8 ? "int8/" : "fp8/", q, '_', cache, '_', out);
  }
  void apply(AttentionCase& test) const { test.type = q, test.kv_type = cache, test.out_type = out; }
};

inline constexpr auto head_scales = std::to_array<std::pair<std::string_view, HeadScales>>({
    {"none", HeadScales::none},
    {"number", HeadScales::number},
    {"tensor", HeadScales::tensor},
    {"per_head", HeadScales::per_head},
    {"per_sequence", HeadScales::per_sequence_and_kv_head},
});

void add_serving_cases(std::vector<AttentionCase>& cases, bool runs_kernels);
void add_large_serving_cases(std::vector<AttentionCase>& cases);
void add_large_attention_cases(std::vector<AttentionCase>& cases);

}  // namespace tilery
