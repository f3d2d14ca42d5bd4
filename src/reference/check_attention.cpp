#include "reference/check_attention.h"

#include <algorithm>
#include <cmath>

#include "core/parallel.h"
#include "reference/attention_bound.h"
#include "reference/expectation.h"
#include "reference/findings.h"
#include "reference/sample.h"

namespace tilery::reference {
namespace {

// The bound takes several passes, and few rows of a sample share a key's decoding.
constexpr double effort = 8;

/// Some rows of one KV head of one sequence, in rising order.
struct HeadSample {
  const Sequence* sequence;
  std::int64_t first_head;
  std::vector<QueryRow> rows;
};

/// The results of one sequence.
class Results {
 public:
  Results(const AttentionOperands& operands, const Sequence& sequence) : operands_(operands), sequence_(sequence) {}

  void compare(QueryRow row, const RowEstimate& right) {
    for_each_element(row, [&](double got, std::int64_t dim) {
      const auto [value, error] = dim == lse ? right.lse : right.out[dim];
      const DType type = dim == lse ? fp32 : operands_.out.dtype;
      const Expectation range{rounded(type, value), rounded(type, value - error), rounded(type, value + error)};
      ++report_.checked;
      if (dim != lse && !std::isnan(got)) report_.max_error = std::max(report_.max_error, std::abs(got - range.value));
      // A range may be void, where fp32 cannot tell the scores apart. The result must still be finite.
      if (!range.accepts(got) || std::isfinite(got) != std::isfinite(range.value))
        record(row, dim, {{}, got, range.value, range.tolerance()});
    });
  }

  void scan(QueryRow row) {
    for_each_element(row, [&](double got, std::int64_t dim) {
      if (std::isnan(got)) record(row, dim, {.got = got});
    });
  }

  [[nodiscard]] const CheckReport& report() const { return report_; }

 private:
  static constexpr std::int64_t lse = -1;  // In place of a dimension.

  void for_each_element(QueryRow row, const auto& body) const {
    const std::int64_t token = sequence_.first_query + row.query;
    const Matrix out = head_of(operands_.out, sequence_.batch, row.head);
    for (std::int64_t dim = 0; dim < operands_.out.shape[3]; ++dim) body(out.at(token, dim), dim);
    if (operands_.lse) body(matrix_at(*operands_.lse, sequence_.batch).at(row.head, token), lse);
  }

  void record(QueryRow row, std::int64_t dim, Mismatch mismatch) {
    const std::int64_t token = sequence_.first_query + row.query;
    mismatch.index = dim == lse ? Dims{sequence_.batch} : Dims{sequence_.batch, token};
    Findings::record(report_, row.head, dim == lse ? token : dim, mismatch);
  }

  const AttentionOperands& operands_;
  const Sequence& sequence_;
  CheckReport report_;
};

double work_of(const AttentionOperands& operands, const std::vector<Sequence>& sequences) {
  const std::int64_t window = std::int64_t{operands.left} + operands.right + 1;
  double scores = 0;
  for (const Sequence& sequence : sequences)
    scores += static_cast<double>(sequence.queries * (std::min(sequence.keys, window) + 1));
  return effort * scores * static_cast<double>(operands.q.shape[2] * (operands.q.shape[3] + operands.v.shape[3]));
}

/// One for each KV head of each sequence.
std::vector<HeadSample> sample_queries(const AttentionOperands& operands, const std::vector<Sequence>& sequences) {
  const std::int64_t heads = operands.q.shape[2];
  const std::int64_t group = heads / operands.k.shape[2];
  const std::int64_t rows = operands.q.shape[0] * operands.q.shape[1] * heads;
  const std::vector<std::int64_t> sample =
      sample_tokens(rows, work_of(operands, sequences) / static_cast<double>(rows));
  std::vector<HeadSample> samples;
  auto next = sample.begin();
  std::int64_t first_row = 0;
  for (const Sequence& sequence : sequences) {
    for (std::int64_t head = 0; head < heads; ++head, first_row += sequence.queries) {
      if (head % group == 0) samples.push_back({&sequence, head, {}});
      std::vector<QueryRow>& own = samples.back().rows;
      own.insert(own.end(), {{0, head}, {sequence.queries - 1, head}});
      for (; next != sample.end() && *next < first_row + sequence.queries; ++next)
        own.push_back({*next - first_row, head});
    }
  }
  for (HeadSample& own : samples) {
    std::ranges::sort(own.rows);
    own.rows.erase(std::ranges::unique(own.rows).begin(), own.rows.end());
  }
  return samples;
}

}  // namespace

CheckReport check_attention(const AttentionOperands& operands, Arithmetic arithmetic, TensorCores cores) {
  if (operands.out.empty()) return {};
  const std::vector<Sequence> sequences = sequences_of(operands);
  const std::vector<HeadSample> samples = sample_queries(operands, sequences);
  std::vector<std::pair<const Sequence*, std::span<const QueryRow>>> tasks;
  for (const HeadSample& own : samples) {
    for (std::int64_t first = 0; first < std::ssize(own.rows); first += QueryRows::most) {
      const std::int64_t count = std::min(QueryRows::most, std::ssize(own.rows) - first);
      tasks.emplace_back(own.sequence, std::span(own.rows).subspan(first, count));
    }
  }

  Findings findings;
  const double work = work_of(operands, sequences);
  parallel_for(std::ssize(tasks), work, [&](std::int64_t task) {
    const auto [sequence, rows] = tasks[task];
    const std::vector<RowEstimate> right =
        estimate_rows(operands, QueryRows(operands, *sequence, rows), arithmetic, cores);
    Results results(operands, *sequence);
    for (std::size_t row = 0; row < rows.size(); ++row) results.compare(rows[row], right[row]);
    findings.add(results.report());
  });
  const std::int64_t group = operands.q.shape[2] / operands.k.shape[2];
  parallel_for(std::ssize(samples), work, [&](std::int64_t task) {
    const HeadSample& own = samples[task];
    Results results(operands, *own.sequence);
    for (std::int64_t at = 0; at < own.sequence->queries * group; ++at) {
      const QueryRow row{at / group, own.first_head + at % group};
      if (!std::ranges::binary_search(own.rows, row)) results.scan(row);
    }
    findings.add(results.report());
  });
  return findings.report();
}

}  // namespace tilery::reference
