#include "reference/check.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "core/decoded_input.h"
#include "reference/blocks.h"
#include "reference/bound.h"
#include "reference/epilogue.h"
#include "reference/fp8_loss.h"
#include "reference/product.h"
#include "reference/result.h"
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

/// A right value, and the range that is accepted.
struct Expectation {
  [[nodiscard]] double tolerance() const { return lowest == highest ? 0 : std::max(highest - value, value - lowest); }
  [[nodiscard]] bool accepts(double got) const { return got == value || (got >= lowest && got <= highest); }

  double value;
  double lowest;
  double highest;
};

/// The scale of a block with these elements. It grows with their largest magnitude, but is 1 if that is 0.
Expectation expect_scale(DType element, std::span<const Expectation> block) {
  Expectation amax{};
  for (const auto& [value, lowest, highest] : block) {
    amax = {std::max(amax.value, std::abs(value)), std::max({amax.lowest, lowest, -highest}),
            std::max({amax.highest, highest, -lowest})};
  }
  const double highest = fresh_scale(element, amax.highest);
  if (amax.lowest > 0) return {fresh_scale(element, amax.value), fresh_scale(element, amax.lowest), highest};
  return {fresh_scale(element, 0), amax.highest > 0 ? 0 : highest, highest};
}

bool uses_fp8_tensor_cores(const GemmOperands& operands, Arithmetic arithmetic) {
  return arithmetic != Arithmetic::float64 &&
         ((is_fp8(operands.a.dtype) && decoded_input(operands) == Decoded::neither) || decodes_to_fp8(operands));
}

bool has_scales_along_k(const GemmOperands& operands) {
  return (operands.a_scaling && operands.a_scaling->scales.shape[-1] > 1) ||
         (operands.b_scaling && operands.b_scaling->scales.shape[-2] > 1);
}

class Checker {
 public:
  Checker(const GemmOperands& operands, CheckMode mode, Arithmetic arithmetic)
      : operands_(operands),
        decoded_(arithmetic != Arithmetic::float64 && !decodes_to_fp8(operands) ? decoded_input(operands)
                                                                                : Decoded::neither),
        bounded_(mode == CheckMode::bounded && operands.d.dtype != DType::int32),
        loses_fp8_bits_(bounded_ && uses_fp8_tensor_cores(operands, arithmetic)),
        promoted_(arithmetic != Arithmetic::fast_accumulate || has_scales_along_k(operands) ||
                  decodes_to_fp8(operands)),
        bound_(operands, arithmetic) {}

  /// How many plain multiply-adds each product costs.
  [[nodiscard]] int effort() const { return loses_fp8_bits_ ? 8 : 1; }

  /// Leaves NaN to `find_unwritten`, so that nothing is counted twice. With fresh scales, `columns` is one whole block.
  void compare(std::int64_t batch, Indices rows, Indices columns) {
    const ScaledMatrix d = result(batch);
    const std::vector<Expectation> expectations = expect(batch, rows, columns);
    CheckReport part{.checked = std::ssize(expectations)};
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const auto line = std::span(expectations).subspan(i * columns.size(), columns.size());
      if (writes_scales(operands_)) {
        const Expectation right = expect_scale(operands_.d.dtype, line);
        if (const double got = d.scale(rows[i], columns[0]); !std::isnan(got) && !right.accepts(got))
          record(part, batch, rows[i], columns[0], {{}, got, right.value, right.tolerance(), true});
      }
      for (std::size_t j = 0; j < columns.size(); ++j) {
        const Expectation right = as_stored(line[j], d.scale(rows[i], columns[j]));
        const double got = d.at(rows[i], columns[j]);
        if (std::isnan(got) || got == right.value) continue;
        part.max_error = std::max(part.max_error, std::abs(got - right.value));
        if (!right.accepts(got)) record(part, batch, rows[i], columns[j], {.got = got});
      }
    }
    merge(part);
  }

  void find_unwritten(const Block& block) {
    const ScaledMatrix d = result(block.batch);
    CheckReport part;
    for (std::int64_t row = block.first_row; row < block.first_row + block.rows; ++row) {
      for (std::int64_t column = block.first_column; column < block.first_column + block.columns; ++column) {
        if (const double got = d.at(row, column); std::isnan(got)) record(part, block.batch, row, column, {.got = got});
      }
    }
    merge(part);
  }

  /// Expected values are filled in last, because an unwritten element may lie outside the sample.
  CheckReport finish() {
    for (Mismatch& mismatch : report_.mismatches) {
      if (mismatch.is_scale) continue;
      const Indices index = mismatch.index;
      std::int64_t batch = 0;
      for (int axis = 0; axis < mismatch.index.size() - 2; ++axis)
        batch = batch * operands_.d.shape[axis] + index[axis];
      const Expectation right = as_stored(expect(batch, index.last(2).first(1), index.last(1)).front(),
                                          result(batch).scale(mismatch.index[-2], mismatch.index[-1]));
      mismatch.expected = right.value;
      mismatch.tolerance = right.tolerance();
    }
    return report_;
  }

 private:
  [[nodiscard]] ScaledMatrix result(std::int64_t batch) const { return {operands_.d, operands_.d_scaling, batch}; }

  [[nodiscard]] ScaledMatrix input(const TensorView& view, const std::optional<Scaling>& scaling, std::int64_t batch,
                                   Decoded which) const {
    const ScaledMatrix matrix(view, scaling, batch);
    if (decoded_ == Decoded::neither || size_bytes(view.dtype) > 1) return matrix;
    return matrix.rounded_to(has_fp16_input() ? fp16 : bf16, /*in_registers=*/which == decoded_);
  }

  [[nodiscard]] bool has_fp16_input() const { return operands_.a.dtype == fp16 || operands_.b.dtype == fp16; }

  /// Rounding keeps order, so rounding both ends allows for the output's rounding and for nothing more.
  [[nodiscard]] Expectation as_stored(const Expectation& exact, double scale) const {
    const auto stored = [&](double value) { return result_code(operands_, value, scale) * scale; };
    return {stored(exact.value), stored(exact.lowest), stored(exact.highest)};
  }

  /// Before the output is rounded.
  [[nodiscard]] std::vector<Expectation> expect(std::int64_t batch, Indices rows, Indices columns) const {
    const ScaledMatrix a = input(operands_.a, operands_.a_scaling, batch, Decoded::a);
    const ScaledMatrix b = input(operands_.b, operands_.b_scaling, batch, Decoded::b);
    const std::int64_t k = operands_.a.shape[-1];
    BlockProduct product(a, b, {0, k}, rows, columns);
    std::vector<Excursion> excursions(rows.size() * columns.size());
    while (product.advance()) {
      if (bounded_) follow(product, excursions);
    }
    const std::vector<double> losses =
        loses_fp8_bits_ ? fp8_losses(a, b, k, rows, columns, promoted_) : std::vector<double>(excursions.size());

    const Epilogue epilogue(operands_, whole_piece(operands_, batch));
    std::vector<Expectation> expectations;
    expectations.reserve(excursions.size());
    for (std::size_t i = 0; i < rows.size(); ++i) {
      for (std::size_t j = 0; j < columns.size(); ++j) {
        const std::size_t at = i * columns.size() + j;
        const Terms terms = epilogue.terms(rows[i], columns[j], product.sum(i, j));
        const double value = activate(operands_.activation, terms.total());
        const double error = bounded_ ? bound_.of(terms, excursions[at].peak(), losses[at]) : 0;
        expectations.push_back({value, value - error, value + error});
      }
    }
    return expectations;
  }

  void follow(const BlockProduct& product, std::vector<Excursion>& excursions) const {
    // A tensor core aligns a subnormal as if it were the smallest normal number.
    const double floor = has_fp16_input() ? 0x1p-14 : 0x1p-126;
    const std::vector<double> a_norms = product.a_panel().norms();
    const std::vector<double> b_norms = product.b_panel().norms();
    for (std::size_t i = 0; i < a_norms.size(); ++i) {
      for (std::size_t j = 0; j < b_norms.size(); ++j) {
        excursions[i * b_norms.size() + j].visit(product.sum(i, j), (a_norms[i] + floor) * (b_norms[j] + floor));
      }
    }
  }

  void record(CheckReport& part, std::int64_t batch, std::int64_t row, std::int64_t column, Mismatch mismatch) const {
    ++part.wrong;
    if (part.mismatches.size() == CheckReport::max_mismatches) return;
    mismatch.index = batch_index(operands_.d.shape, batch);
    mismatch.index.push_back(row);
    mismatch.index.push_back(column);
    part.mismatches.push_back(mismatch);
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
  Decoded decoded_;  // To 16 bits.
  bool bounded_;
  bool loses_fp8_bits_;
  bool promoted_;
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
  const Sample sample =
      choose_sample(batches, m, n, k * checker.effort(), writes_scales(operands) ? fresh_scale_block.columns : 1);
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
