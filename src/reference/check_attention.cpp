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

/// Some queries of one head of one sequence.
struct HeadSample {
  const Sequence* sequence;
  std::int64_t head;
  std::vector<std::int64_t> queries;
};

/// The results of one head of one sequence.
class Results {
 public:
  Results(const AttentionOperands& operands, const HeadSample& of)
      : operands_(operands), of_(of), out_(head_of(operands.out, of.sequence->batch, of.head)) {}

  void compare(std::int64_t query, const RowEstimate& right) {
    for_each_element(query, [&](double got, std::int64_t dim) {
      const auto [value, error] = dim == lse ? right.lse : right.out[dim];
      const DType type = dim == lse ? fp32 : out_.dtype;
      const Expectation range{rounded(type, value), rounded(type, value - error), rounded(type, value + error)};
      ++report_.checked;
      if (dim != lse && !std::isnan(got)) report_.max_error = std::max(report_.max_error, std::abs(got - range.value));
      // A range may be void, where fp32 cannot tell the scores apart. The result must still be finite.
      if (!range.accepts(got) || std::isfinite(got) != std::isfinite(range.value))
        record(query, dim, {{}, got, range.value, range.tolerance()});
    });
  }

  void scan(std::int64_t query) {
    for_each_element(query, [&](double got, std::int64_t dim) {
      if (std::isnan(got)) record(query, dim, {.got = got});
    });
  }

  [[nodiscard]] const CheckReport& report() const { return report_; }

 private:
  static constexpr std::int64_t lse = -1;  // In place of a dimension.

  void for_each_element(std::int64_t query, const auto& body) const {
    const std::int64_t token = of_.sequence->first_query + query;
    for (std::int64_t dim = 0; dim < operands_.out.shape[3]; ++dim) body(out_.at(token, dim), dim);
    if (operands_.lse) body(matrix_at(*operands_.lse, of_.sequence->batch).at(of_.head, token), lse);
  }

  void record(std::int64_t query, std::int64_t dim, Mismatch mismatch) {
    const std::int64_t token = of_.sequence->first_query + query;
    mismatch.index = dim == lse ? Dims{of_.sequence->batch} : Dims{of_.sequence->batch, token};
    Findings::record(report_, of_.head, dim == lse ? token : dim, mismatch);
  }

  const AttentionOperands& operands_;
  const HeadSample& of_;
  Matrix out_;
  CheckReport report_;
};

double work_of(const AttentionOperands& operands, const std::vector<Sequence>& sequences) {
  const std::int64_t window = std::int64_t{operands.left} + operands.right + 1;
  double scores = 0;
  for (const Sequence& sequence : sequences)
    scores += static_cast<double>(sequence.queries * (std::min(sequence.keys, window) + 1));
  return effort * scores * static_cast<double>(operands.q.shape[2] * (operands.q.shape[3] + operands.v.shape[3]));
}

/// One for each head of each sequence.
std::vector<HeadSample> sample_queries(const AttentionOperands& operands, const std::vector<Sequence>& sequences) {
  const std::int64_t heads = operands.q.shape[2];
  const std::int64_t rows = operands.q.shape[0] * operands.q.shape[1] * heads;
  const std::vector<std::int64_t> sample =
      sample_tokens(rows, work_of(operands, sequences) / static_cast<double>(rows));
  std::vector<HeadSample> samples;
  auto next = sample.begin();
  std::int64_t first_row = 0;
  for (const Sequence& sequence : sequences) {
    for (std::int64_t head = 0; head < heads; ++head, first_row += sequence.queries) {
      std::vector<std::int64_t> queries{0};
      for (; next != sample.end() && *next < first_row + sequence.queries; ++next) queries.push_back(*next - first_row);
      queries.push_back(sequence.queries - 1);
      queries.erase(std::ranges::unique(queries).begin(), queries.end());
      samples.push_back({&sequence, head, std::move(queries)});
    }
  }
  return samples;
}

}  // namespace

CheckReport check_attention(const AttentionOperands& operands, Arithmetic arithmetic) {
  if (operands.out.empty()) return {};
  const std::vector<Sequence> sequences = sequences_of(operands);
  const std::vector<HeadSample> samples = sample_queries(operands, sequences);
  std::vector<std::pair<const HeadSample*, std::span<const std::int64_t>>> tasks;
  for (const HeadSample& own : samples) {
    for (std::int64_t first = 0; first < std::ssize(own.queries); first += QueryRows::most) {
      const std::int64_t count = std::min(QueryRows::most, std::ssize(own.queries) - first);
      tasks.emplace_back(&own, std::span(own.queries).subspan(first, count));
    }
  }

  Findings findings;
  const double work = work_of(operands, sequences);
  parallel_for(std::ssize(tasks), work, [&](std::int64_t task) {
    const auto [own, queries] = tasks[task];
    const QueryRows rows(operands, *own->sequence, own->head, queries);
    const std::vector<RowEstimate> right = estimate_rows(operands, rows, sink_of(operands, own->head), arithmetic);
    Results results(operands, *own);
    for (std::size_t row = 0; row < queries.size(); ++row) results.compare(queries[row], right[row]);
    findings.add(results.report());
  });
  parallel_for(std::ssize(samples), work, [&](std::int64_t task) {
    const HeadSample& own = samples[task];
    Results results(operands, own);
    for (std::int64_t query = 0; query < own.sequence->queries; ++query) {
      if (!std::ranges::binary_search(own.queries, query)) results.scan(query);
    }
    findings.add(results.report());
  });
  return findings.report();
}

}  // namespace tilery::reference
