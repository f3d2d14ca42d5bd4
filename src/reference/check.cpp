#include "reference/check.h"

#include <algorithm>
#include <cmath>

#include "reference/blocks.h"
#include "reference/expectation.h"
#include "reference/findings.h"
#include "reference/grouped.h"
#include "reference/result.h"
#include "reference/sample.h"

namespace tilery::reference {
namespace {

/// The scale of a block with these elements. It grows with their largest magnitude, but may be 1 if that is 0.
Expectation expect_scale(const FreshScales& fresh, std::span<const Expectation> block) {
  Expectation amax{};
  for (const auto& [value, lowest, highest] : block) {
    amax = {std::max(amax.value, std::abs(value)), std::max({amax.lowest, lowest, -highest}),
            std::max({amax.highest, highest, -lowest})};
  }
  const double highest = fresh.value(amax.highest);
  if (amax.lowest > 0) return {fresh.value(amax.value), fresh.value(amax.lowest), highest};
  return {fresh.value(0), amax.highest > 0 ? 0 : highest, highest};
}

class Checker {
 public:
  Checker(const GemmOperands& operands, CheckMode mode, Arithmetic arithmetic, FloatWay way, TensorCores cores,
          bool shares_result = false)
      : operands_(operands), oracle_(operands, mode, arithmetic, way, cores), shares_result_(shares_result) {}

  [[nodiscard]] int effort() const { return oracle_.effort(); }

  /// Leaves NaN to `find_unwritten`, so that nothing is counted twice, unless NaN may be right. With fresh scales,
  /// `columns` are whole blocks.
  void compare(const Piece& piece, Indices rows, Indices columns) {
    const std::int64_t batch = piece.batch;
    const std::vector<ScaledMatrix> planes = result(batch);
    const std::size_t width = planes.size() * columns.size();
    const std::vector<Expectation> expectations = oracle_.expect(piece, rows, columns);
    CheckReport part{.checked = std::ssize(expectations)};
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const auto line = std::span(expectations).subspan(i * width, width);
      for (std::size_t j = 0; operands_.writes_scales() && j < width; j += operands_.d_scaling->block.columns) {
        const std::size_t count = std::min<std::size_t>(operands_.d_scaling->block.columns, width - j);
        const Expectation right = expect_scale(FreshScales(operands_), line.subspan(j, count));
        if (const double got = planes[0].scale(rows[i], columns[j]); !std::isnan(got) && !right.accepts(got))
          record(part, batch, rows[i], columns[j], {{}, got, right.value, right.tolerance(), true});
      }
      for (std::size_t j = 0; j < width; ++j) {
        const std::size_t plane = j % planes.size();
        const std::int64_t column = columns[j / planes.size()];
        const Expectation right = as_stored(line[j], planes[plane].scale(rows[i], column));
        const double got = planes[plane].at(rows[i], column);
        if (std::isnan(got) ? !nan_may_be_right_ || std::isnan(right.value) : got == right.value) continue;
        part.max_error = std::max(part.max_error, std::abs(got - right.value));
        if (!right.accepts(got))
          record(part, batch, rows[i], column, {{}, got, right.value, right.tolerance(), false, plane == 1});
      }
    }
    findings_.add(part);
  }

  void find_unwritten(const Piece& piece, const Block& block) {
    if (nan_may_be_right_) return;
    const std::vector<ScaledMatrix> planes = result(block.batch);
    CheckReport part;
    for (std::int64_t row = block.first_row; row < block.first_row + block.rows; ++row) {
      for (std::int64_t column = block.first_column; column < block.first_column + block.columns; ++column) {
        for (std::size_t plane = 0; plane < planes.size(); ++plane) {
          if (const double got = planes[plane].at(row, column); std::isnan(got))
            record(part, block.batch, row, column, {.got = got, .is_imaginary = plane == 1});
        }
      }
    }
    findings_.add(part, [&](Mismatch& mismatch) {
      const Indices index = mismatch.index;
      const Expectation right =
          as_stored(oracle_.expect(piece, index.last(2).first(1), index.last(1))[mismatch.is_imaginary ? 1 : 0],
                    planes[0].scale(mismatch.index[-2], mismatch.index[-1]));
      mismatch.expected = right.value;
      mismatch.tolerance = right.tolerance();
    });
  }

  /// For what no group computes. Each element must be what `before` held or, with no such view, 0.
  void compare_rest(const Block& block, const std::optional<TensorView>& before) {
    const std::vector<Matrix> planes = planes_of_group(operands_.d, block.batch);
    const std::vector<Matrix> old = planes_of_group(before.value_or(operands_.d), block.batch);
    CheckReport part{.checked = block.rows * block.columns * std::ssize(planes)};
    for (std::size_t plane = 0; plane < planes.size(); ++plane) {
      for (std::int64_t row = block.first_row; row < block.first_row + block.rows; ++row) {
        for (std::int64_t column = block.first_column; column < block.first_column + block.columns; ++column) {
          const double got = planes[plane].at(row, column);
          const double expected = before ? old[plane].at(row, column) : 0;
          if (got != expected && !(std::isnan(got) && std::isnan(expected)))
            record(part, block.batch, row, column, {.got = got, .expected = expected, .is_imaginary = plane == 1});
        }
      }
    }
    findings_.add(part);
  }

  [[nodiscard]] const CheckReport& report() const { return findings_.report(); }

 private:
  void record(CheckReport& part, std::int64_t batch, std::int64_t row, std::int64_t column, Mismatch mismatch) const {
    if (!shares_result_) mismatch.index = batch_index(operands_.d.shape, batch);
    Findings::record(part, row, column, mismatch);
  }

  /// One matrix, or the two parts of a complex one.
  [[nodiscard]] std::vector<ScaledMatrix> result(std::int64_t batch) const {
    std::vector<ScaledMatrix> planes;
    for (const TensorView& view : real_views(operands_.d)) planes.emplace_back(view, operands_.d_scaling, batch);
    return planes;
  }

  /// Rounding keeps order, so rounding both ends allows for the output's rounding and for nothing more.
  [[nodiscard]] Expectation as_stored(const Expectation& exact, double scale) const {
    const auto stored = [&](double value) { return result_code(operands_, value, scale) * scale; };
    return {stored(exact.value), stored(exact.lowest), stored(exact.highest)};
  }

  const GemmOperands& operands_;
  Oracle oracle_;
  bool nan_may_be_right_ = oracle_.has_non_finite_floats();
  bool shares_result_;  // Among the batch, which an index then leaves out.
  Findings findings_;
};

}  // namespace

CheckReport check_gemm(const GemmOperands& operands, CheckMode mode, Arithmetic arithmetic, FloatWay way,
                       TensorCores cores) {
  if (operands.d.empty()) return {};
  const std::int64_t batches = batch_count(operands.d.shape);
  const std::int64_t m = operands.d.shape[-2];
  const std::int64_t n = operands.d.shape[-1];
  const std::int64_t k = operands.a.shape[-1];

  Checker checker(operands, mode, arithmetic, way, cores);
  for_each_block(batches, m, n, 0,
                 [&](const Block& block) { checker.find_unwritten(whole_piece(operands, block.batch), block); });
  const Sample sample = choose_sample(batches, m, n, k * checker.effort(),
                                      operands.writes_scales() ? operands.d_scaling->block.columns : 1);
  for (const Grid& grid : sample.grids) {
    for_each_block(std::ssize(sample.batches), std::ssize(grid.rows), std::ssize(grid.columns), k,
                   [&](const Block& block) {
                     checker.compare(whole_piece(operands, sample.batches[block.batch]),
                                     Indices(grid.rows).subspan(block.first_row, block.rows),
                                     Indices(grid.columns).subspan(block.first_column, block.columns));
                   });
  }
  return checker.report();
}

CheckReport check_grouped(const GroupedOperands& operands, const std::optional<TensorView>& before, CheckMode mode,
                          Arithmetic arithmetic, TensorCores cores, FloatWay way) {
  const auto [products, rest] = group_pieces(operands);
  Checker checker(operands.whole, mode, arithmetic, way, cores,
                  operands.split == Split::rows || operands.split == Split::columns);
  for_each_block(products, [&](const Piece& piece, const Block& block) { checker.find_unwritten(piece, block); });
  for_each_block(rest, [&](const Piece& /*piece*/, const Block& block) {
    checker.compare_rest(block, clears_rest(operands) ? std::nullopt : before);
  });

  const std::vector<PieceGrid> grids = sample_pieces(products, checker.effort());
  double work = 0;
  for (const auto& [piece, grid] : grids)
    work += product_work(std::ssize(grid.rows), std::ssize(grid.columns), piece->k.size());
  parallel_for(std::ssize(grids), work, [&](std::int64_t task) {
    const auto& [piece, grid] = grids[task];
    checker.compare(*piece, grid.rows, grid.columns);
  });
  return checker.report();
}

}  // namespace tilery::reference
