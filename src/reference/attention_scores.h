// Which keys each query sees, and with what score. The definition of attention and its checker both build on this.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "reference/attention_sequences.h"

namespace tilery::reference {

inline constexpr double hidden_score = -std::numeric_limits<double>::infinity();

struct Score {
  double value = hidden_score;
  // What its error depends on.
  double product = 0;  // Scaled and capped.
  double reach = 0;    // |factor| |q| |k|, which no partial sum of the scaled product exceeds.
  double offsets = 0;  // The magnitudes of what ALiBi and the mask add.
};

struct QueryRow {
  auto operator<=>(const QueryRow&) const = default;

  std::int64_t query = 0;
  std::int64_t head = 0;
};

/// A few rows of one KV head of one sequence, which share the work of decoding each key. Queries and keys are numbered
/// within the sequence. Inputs of 8 bits are read as their codes, and new tokens must be in the cache already.
class QueryRows {
 public:
  static constexpr std::int64_t most = 16;

  /// From 1 to `most` rows, in rising order. The arguments must outlive it.
  QueryRows(const AttentionOperands& operands, const Sequence& sequence, std::span<const QueryRow> rows);

  [[nodiscard]] std::int64_t size() const { return std::ssize(rows_); }
  /// No query sees a key outside these.
  [[nodiscard]] std::int64_t first_key() const { return keys_.first; }
  [[nodiscard]] std::int64_t end_key() const { return keys_.end; }

  [[nodiscard]] std::array<Score, most> scores(std::int64_t key) const;
  /// The score of the key whose value is 0, or `hidden_score`.
  [[nodiscard]] double sink(std::int64_t row) const;
  /// What the product of a query's and a key's codes is multiplied by.
  [[nodiscard]] double factor(std::int64_t row) const { return terms_[row].factor; }
  /// From a weighted mean of v's codes to what is rounded to the result's type.
  [[nodiscard]] double result_of(std::int64_t row, double mean) const;

  /// After its rotation.
  [[nodiscard]] double query_at(std::int64_t row, std::int64_t dim) const { return q_[dim][row]; }
  void read_key(std::int64_t key, std::span<double> codes) const { read(operands_.k, key, codes); }
  void read_value(std::int64_t key, std::span<double> codes) const { read(operands_.v, key, codes); }

 private:
  struct RowTerms {
    double factor = 0;
    double out_scale = 1;
    double q_length = 0;
    double slope = 0;
    Matrix mask;
  };

  void load_query(std::int64_t row);
  void read(const TensorView& cache, std::int64_t key, std::span<double> codes) const;

  const AttentionOperands& operands_;
  const Sequence& sequence_;
  std::span<const QueryRow> rows_;
  KeyRange keys_;
  std::int64_t kv_head_;
  std::vector<std::array<double, most>> q_;  // By dimension, so that the rows' sums run side by side.
  std::array<RowTerms, most> terms_{};
  double v_scale_ = 1;
  mutable std::vector<double> line_;  // Room for one query or key.
};

}  // namespace tilery::reference
