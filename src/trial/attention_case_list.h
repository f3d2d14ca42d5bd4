// What the two lists of the selftest's attention have in common.
#pragma once

#include <array>
#include <iterator>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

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

/// Packs sequences with these numbers of queries and of keys.
inline void pack(AttentionCase& test, const std::vector<std::int32_t>& queries, const std::vector<std::int32_t>& keys) {
  test.cu_seqlens_q = test.cu_seqlens_k = {0};
  std::partial_sum(queries.begin(), queries.end(), std::back_inserter(test.cu_seqlens_q));
  std::partial_sum(keys.begin(), keys.end(), std::back_inserter(test.cu_seqlens_k));
  test.seq_q = test.cu_seqlens_q.back();
  test.seq_kv = test.cu_seqlens_k.back();
}

/// Likewise, with lengths below `limit`, of which a quarter are 0.
inline void pack_random(AttentionCase& test, int sequences, int limit) {
  const auto lengths = [&](char letter) {
    std::vector<std::int32_t> all(sequences);
    for (int at = 0; at < sequences; ++at) {
      const std::uint64_t bits = random_bits(letter, at);
      all[at] = bits >> 62 == 0 ? 0 : static_cast<std::int32_t>(bits % limit);
    }
    return all;
  };
  pack(test, lengths('q'), lengths('k'));
}

void add_large_attention_cases(std::vector<AttentionCase>& cases);

}  // namespace tilery
