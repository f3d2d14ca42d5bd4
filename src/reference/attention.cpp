#include "reference/attention.h"

#include <algorithm>
#include <cmath>

#include "core/parallel.h"
#include "reference/attention_tokens.h"

namespace tilery::reference {
namespace {

/// The rows of a KV head are numbered with the head fastest.
void write_rows(const AttentionOperands& operands, const Sequence& sequence, std::int64_t kv_head, std::int64_t first) {
  const std::int64_t group = operands.q.shape[2] / operands.k.shape[2];
  std::vector<QueryRow> rows;
  for (std::int64_t row = first; row < std::min(first + QueryRows::most, sequence.queries * group); ++row)
    rows.push_back({row / group, kv_head * group + row % group});
  const std::int64_t v_dim = operands.v.shape[3];
  const QueryRows scored(operands, sequence, rows);
  const std::vector<Attended> results = attend(scored, v_dim);
  for (std::int64_t row = 0; row < scored.size(); ++row) {
    const std::int64_t token = sequence.first_query + rows[row].query;
    const Matrix out = head_of(operands.out, sequence.batch, rows[row].head);
    for (std::int64_t dim = 0; dim < v_dim; ++dim) out.set(token, dim, scored.result_of(row, results[row].out[dim]));
    if (operands.lse) matrix_at(*operands.lse, sequence.batch).set(rows[row].head, token, results[row].lse());
  }
}

}  // namespace

double Attended::lse() const { return top + std::log(total); }

std::vector<Attended> attend(const QueryRows& rows, std::int64_t v_dim) {
  std::vector<Attended> results(rows.size(), {.out = std::vector<double>(v_dim)});
  for (std::int64_t row = 0; row < rows.size(); ++row) results[row].top = rows.sink(row);
  std::vector<double> scores;
  scores.reserve((rows.end_key() - rows.first_key()) * rows.size());
  for (std::int64_t key = rows.first_key(); key < rows.end_key(); ++key) {
    const auto of_key = rows.scores(key);
    for (std::int64_t row = 0; row < rows.size(); ++row)
      results[row].top = std::max(results[row].top, scores.emplace_back(of_key[row].value));
  }

  std::vector<double> value(v_dim);
  auto next = scores.begin();
  for (std::int64_t key = rows.first_key(); key < rows.end_key(); ++key) {
    rows.read_value(key, value);
    for (Attended& result : results) {
      const double score = *next++;
      if (score == hidden_score) continue;
      const double weight = std::exp(score - result.top);
      result.total += weight;
      for (std::int64_t dim = 0; dim < v_dim; ++dim) result.out[dim] += weight * value[dim];
    }
  }

  for (std::int64_t row = 0; row < rows.size(); ++row) {
    Attended& result = results[row];
    const double sink = rows.sink(row);
    // The greatest score weighs 1, even if it is a sink of +inf.
    if (sink != hidden_score) result.total += sink == result.top ? 1 : std::exp(sink - result.top);
    if (result.total == 0) continue;
    for (double& element : result.out) element /= result.total;
  }
  return results;
}

void attention(const AttentionOperands& operands) {
  append(operands);
  const std::int64_t heads = operands.q.shape[2];
  const std::int64_t kv_heads = operands.k.shape[2];
  const std::vector<Sequence> sequences = sequences_of(operands);
  std::vector<std::pair<const Sequence*, std::int64_t>> starts;
  double scores = 0;
  for (const Sequence& sequence : sequences) {
    for (std::int64_t first = 0; first < sequence.queries * (heads / kv_heads); first += QueryRows::most)
      starts.emplace_back(&sequence, first);
    scores += static_cast<double>(sequence.queries * (sequence.keys + 1));
  }
  const double work = scores * static_cast<double>(heads * (operands.q.shape[3] + operands.v.shape[3]));
  parallel_for(kv_heads * std::ssize(starts), work, [&](std::int64_t task) {
    const auto [sequence, first] = starts[task % starts.size()];
    write_rows(operands, *sequence, task / std::ssize(starts), first);
  });
}

}  // namespace tilery::reference
