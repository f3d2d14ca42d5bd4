// Which keys each query sees, and with what score. The definition of attention and its checker both build on this.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "core/attention_operands.h"
#include "reference/matrix.h"

namespace tilery::reference {

inline constexpr double hidden_score = -std::numeric_limits<double>::infinity();

struct Sequence {
  std::int64_t number = 0;  // Its row of `alibi_slopes`.
  std::int64_t batch = 0;
  std::int64_t first_query = 0;
  std::int64_t queries = 0;
  std::int64_t first_key = 0;
  std::int64_t keys = 0;
};

/// Those that have queries, in order, with `cu_seqlens` clamped. Queries that are in none form sequences without keys.
std::vector<Sequence> sequences_of(const AttentionOperands& operands);

struct KeyRange {
  std::int64_t first = 0;
  std::int64_t end = 0;
};

/// What the window leaves to a range of queries, taken together. All are numbered within the sequence.
KeyRange keys_seen(const AttentionOperands& operands, const Sequence& sequence, std::int64_t first_query,
                   std::int64_t last_query);

/// The tokens of one head of a view of (batch, seq, heads, dim), as rows.
Matrix head_of(const TensorView& view, std::int64_t batch, std::int64_t head);

/// The score of the key whose value is 0, or `hidden_score`.
double sink_of(const AttentionOperands& operands, std::int64_t head);

struct Score {
  double value = hidden_score;
  // What its error depends on.
  double product = 0;  // Scaled and capped.
  double reach = 0;    // |scale| |q| |k|, which no partial sum of the scaled product exceeds.
  double offsets = 0;  // The magnitudes of what ALiBi and the mask add.
};

/// A few queries of one head of one sequence, which share the work of decoding each key. Queries and keys are numbered
/// within the sequence.
class QueryRows {
 public:
  static constexpr std::int64_t most = 16;

  /// From 1 to `most` queries, in rising order. The arguments must outlive it.
  QueryRows(const AttentionOperands& operands, const Sequence& sequence, std::int64_t head,
            std::span<const std::int64_t> queries);

  [[nodiscard]] std::int64_t size() const { return std::ssize(queries_); }
  /// No query sees a key outside these.
  [[nodiscard]] std::int64_t first_key() const { return keys_.first; }
  [[nodiscard]] std::int64_t end_key() const { return keys_.end; }

  [[nodiscard]] std::array<Score, most> scores(std::int64_t key) const;
  void read_value(std::int64_t key, std::span<double> value) const;

 private:
  const AttentionOperands& operands_;
  const Sequence& sequence_;
  std::span<const std::int64_t> queries_;
  KeyRange keys_;
  std::vector<std::array<double, most>> q_;  // By dimension, so that the rows' sums run side by side.
  std::array<double, most> q_lengths_{};
  Matrix k_;
  Matrix v_;
  Matrix mask_;
  double slope_ = 0;
};

}  // namespace tilery::reference
