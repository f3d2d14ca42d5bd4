#include "reference/check.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "reference/blocks.h"
#include "reference/bound.h"
#include "reference/epilogue.h"
#include "reference/product.h"
#include "reference/sample.h"

namespace tilery::reference {
namespace {

/// How far an element's sum has wandered, which bounds the sum of any run of its products.
class Excursion {
 public:
  /// `panel_bound` is at least the sum of the magnitudes of the products added since the last visit.
  void visit(double sum, double panel_bound) {
    lowest_ = std::min(lowest_, sum);
    highest_ = std::max(highest_, sum);
    panel_bound_ = std::max(panel_bound_, panel_bound);
  }
  [[nodiscard]] double peak() const { return highest_ - lowest_ + panel_bound_; }

 private:
  double lowest_ = 0;
  double highest_ = 0;
  double panel_bound_ = 0;
};

/// The right value of an element, and the range that is accepted. All are values of the output type.
struct Expectation {
  [[nodiscard]] double tolerance() const { return lowest == highest ? 0 : std::max(highest - value, value - lowest); }

  double value;
  double lowest;
  double highest;
};

class Checker {
 public:
  Checker(const GemmOperands& operands, CheckMode mode, Arithmetic arithmetic)
      : operands_(operands), bounded_(mode == CheckMode::bounded), bound_(operands, arithmetic) {}

  /// Leaves NaN to `find_unwritten`, so that nothing is counted twice.
  void compare(std::int64_t batch, Indices rows, Indices columns) {
    const Matrix d = matrix_at(operands_.d, batch);
    const std::vector<Expectation> expectations = expect(batch, rows, columns);
    auto expected = expectations.begin();
    CheckReport part{.checked = std::ssize(expectations)};
    for (const std::int64_t row : rows) {
      for (const std::int64_t column : columns) {
        const Expectation& right = *expected++;
        const double got = d.at(row, column);
        if (std::isnan(got) || got == right.value) continue;
        part.max_error = std::max(part.max_error, std::abs(got - right.value));
        if (got >= right.lowest && got <= right.highest) continue;
        record(part, batch, row, column, got);
      }
    }
    merge(part);
  }

  void find_unwritten(const Block& block) {
    const Matrix d = matrix_at(operands_.d, block.batch);
    CheckReport part;
    for (std::int64_t row = block.first_row; row < block.first_row + block.rows; ++row) {
      for (std::int64_t column = block.first_column; column < block.first_column + block.columns; ++column) {
        if (const double got = d.at(row, column); std::isnan(got)) record(part, block.batch, row, column, got);
      }
    }
    merge(part);
  }

  /// Expected values are filled in last, because an unwritten element may lie outside the sample.
  CheckReport finish() {
    for (Mismatch& mismatch : report_.mismatches) {
      const Indices index = mismatch.index;
      std::int64_t batch = 0;
      for (int axis = 0; axis < mismatch.index.size() - 2; ++axis)
        batch = batch * operands_.d.shape[axis] + index[axis];
      const Expectation right = expect(batch, index.last(2).first(1), index.last(1)).front();
      mismatch.expected = right.value;
      mismatch.tolerance = right.tolerance();
    }
    return report_;
  }

 private:
  [[nodiscard]] std::vector<Expectation> expect(std::int64_t batch, Indices rows, Indices columns) const {
    BlockProduct product(matrix_at(operands_.a, batch), matrix_at(operands_.b, batch), operands_.a.shape[-1], rows,
                         columns);
    std::vector<Excursion> excursions(rows.size() * columns.size());
    while (product.advance()) {
      if (bounded_) follow(product, excursions);
    }

    const Epilogue epilogue(operands_, batch);
    const DType dtype = operands_.d.dtype;
    std::vector<Expectation> expectations;
    expectations.reserve(excursions.size());
    for (std::size_t i = 0; i < rows.size(); ++i) {
      for (std::size_t j = 0; j < columns.size(); ++j) {
        const Terms terms = epilogue.terms(rows[i], columns[j], product.sum(i, j));
        const double value = activate(operands_.activation, terms.total());
        const double error = bounded_ ? bound_.of(terms, excursions[i * columns.size() + j].peak()) : 0;
        // Rounding keeps order, so rounding both ends allows for the output's rounding and for nothing more.
        expectations.push_back({rounded(dtype, value), rounded(dtype, value - error), rounded(dtype, value + error)});
      }
    }
    return expectations;
  }

  void follow(const BlockProduct& product, std::vector<Excursion>& excursions) const {
    // A tensor core aligns a subnormal as if it were the smallest normal number.
    const double floor = operands_.a.dtype == fp16 ? 0x1p-14 : 0x1p-126;
    const std::vector<double> a_norms = product.a_panel().norms();
    const std::vector<double> b_norms = product.b_panel().norms();
    for (std::size_t i = 0; i < a_norms.size(); ++i) {
      for (std::size_t j = 0; j < b_norms.size(); ++j) {
        excursions[i * b_norms.size() + j].visit(product.sum(i, j), (a_norms[i] + floor) * (b_norms[j] + floor));
      }
    }
  }

  void record(CheckReport& part, std::int64_t batch, std::int64_t row, std::int64_t column, double got) const {
    ++part.wrong;
    if (part.mismatches.size() == CheckReport::max_mismatches) return;
    Dims index = batch_index(operands_.d.shape, batch);
    index.push_back(row);
    index.push_back(column);
    part.mismatches.push_back({index, got});
  }

  void merge(const CheckReport& part) {
    const std::scoped_lock lock(mutex_);
    report_.max_error = std::max(report_.max_error, part.max_error);
    report_.checked += part.checked;
    report_.wrong += part.wrong;
    auto& mismatches = report_.mismatches;
    mismatches.insert(mismatches.end(), part.mismatches.begin(), part.mismatches.end());
    std::ranges::sort(mismatches, std::ranges::lexicographical_compare, &Mismatch::index);
    mismatches.resize(std::min(mismatches.size(), CheckReport::max_mismatches));
  }

  const GemmOperands& operands_;
  bool bounded_;
  ErrorBound bound_;
  std::mutex mutex_;
  CheckReport report_;
};

}  // namespace

CheckReport check_gemm(const GemmOperands& operands, CheckMode mode, Arithmetic arithmetic) {
  if (operands.d.empty()) return {};
  const std::int64_t batches = batch_count(operands.d.shape);
  const std::int64_t m = operands.d.shape[-2];
  const std::int64_t n = operands.d.shape[-1];
  const std::int64_t k = operands.a.shape[-1];

  Checker checker(operands, mode, arithmetic);
  for_each_block(batches, m, n, 0, [&](const Block& block) { checker.find_unwritten(block); });
  const Sample sample = choose_sample(batches, m, n, k);
  for (const Grid& grid : sample.grids) {
    for_each_block(
        std::ssize(sample.batches), std::ssize(grid.rows), std::ssize(grid.columns), k, [&](const Block& block) {
          checker.compare(sample.batches[block.batch], Indices(grid.rows).subspan(block.first_row, block.rows),
                          Indices(grid.columns).subspan(block.first_column, block.columns));
        });
  }
  return checker.finish();
}

}  // namespace tilery::reference
