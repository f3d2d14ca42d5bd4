#include "reference/attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/parallel.h"

namespace tilery::reference {
namespace {

void write_rows(const AttentionOperands& operands, const Sequence& sequence, std::int64_t head, std::int64_t first) {
  std::vector<std::int64_t> queries(std::min(QueryRows::most, sequence.queries - first));
  std::iota(queries.begin(), queries.end(), first);
  const std::int64_t v_dim = operands.v.shape[3];
  const Matrix out = head_of(operands.out, sequence.batch, head);
  std::int64_t token = sequence.first_query + first;
  for (const Attended& row : attend(QueryRows(operands, sequence, head, queries), sink_of(operands, head), v_dim)) {
    for (std::int64_t dim = 0; dim < v_dim; ++dim) out.set(token, dim, row.out[dim]);
    if (operands.lse) matrix_at(*operands.lse, sequence.batch).set(head, token, row.lse());
    ++token;
  }
}

}  // namespace

double Attended::lse() const { return top + std::log(total); }

std::vector<Attended> attend(const QueryRows& rows, double sink, std::int64_t v_dim) {
  std::vector<Attended> results(rows.size(), {.out = std::vector<double>(v_dim), .top = sink});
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

  for (Attended& result : results) {
    // The greatest score weighs 1, even if it is a sink of +inf.
    if (sink != hidden_score) result.total += sink == result.top ? 1 : std::exp(sink - result.top);
    if (result.total == 0) continue;
    for (double& element : result.out) element /= result.total;
  }
  return results;
}

void attention(const AttentionOperands& operands) {
  const std::int64_t heads = operands.q.shape[2];
  const std::vector<Sequence> sequences = sequences_of(operands);
  std::vector<std::pair<const Sequence*, std::int64_t>> starts;
  double scores = 0;
  for (const Sequence& sequence : sequences) {
    for (std::int64_t first = 0; first < sequence.queries; first += QueryRows::most)
      starts.emplace_back(&sequence, first);
    scores += static_cast<double>(sequence.queries * (sequence.keys + 1));
  }
  const double work = scores * static_cast<double>(heads * (operands.q.shape[3] + operands.v.shape[3]));
  parallel_for(heads * std::ssize(starts), work, [&](std::int64_t task) {
    const auto [sequence, first] = starts[task % starts.size()];
    write_rows(operands, *sequence, task / std::ssize(starts), first);
  });
}

}  // namespace tilery::reference
