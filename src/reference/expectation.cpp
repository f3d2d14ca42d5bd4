#include "reference/expectation.h"

#include <atomic>
#include <cmath>

#include "reference/blocks.h"
#include "reference/bound.h"
#include "reference/epilogue.h"
#include "reference/float_loss.h"
#include "reference/fp8_loss.h"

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

/// A tensor core aligns a subnormal as if it were the smallest normal number, which is `floor`.
void follow(const BlockProduct& product, double floor, std::vector<Excursion>& excursions) {
  const std::vector<double> a_norms = product.a_panel().norms();
  const std::vector<double> b_norms = product.b_panel().norms();
  for (std::size_t i = 0; i < a_norms.size(); ++i) {
    for (std::size_t j = 0; j < b_norms.size(); ++j) {
      excursions[i * b_norms.size() + j].visit(product.sum(i, j), (a_norms[i] + floor) * (b_norms[j] + floor));
    }
  }
}

bool uses_fp8_tensor_cores(const GemmOperands& operands, Arithmetic arithmetic) {
  return arithmetic != Arithmetic::float64 &&
         ((is_fp8(operands.a.dtype) && decoded_input(operands) == Decoded::neither) || decodes_to_fp8(operands));
}

bool has_scales_along_k(const GemmOperands& operands) {
  return (operands.a_scaling && operands.a_scaling->scales.shape[-1] > 1) ||
         (operands.b_scaling && operands.b_scaling->scales.shape[-2] > 1);
}

}  // namespace

Oracle::Oracle(const GemmOperands& operands, CheckMode mode, Arithmetic arithmetic, FloatWay way)
    : operands_(operands),
      arithmetic_(arithmetic),
      float_way_(arithmetic != Arithmetic::float64 && has_fp32_inputs(operands) ? std::optional(way) : std::nullopt),
      decoded_(arithmetic != Arithmetic::float64 && !decodes_to_fp8(operands) ? decoded_input(operands)
                                                                              : Decoded::neither),
      bounded_(mode == CheckMode::bounded && operands.d.dtype != DType::int32),
      loses_fp8_bits_(bounded_ && uses_fp8_tensor_cores(operands, arithmetic)),
      promoted_(arithmetic != Arithmetic::fast_accumulate || has_scales_along_k(operands) || decodes_to_fp8(operands)) {
}

int Oracle::effort() const {
  return (bounded_ && float_way_ ? 32 : loses_fp8_bits_ ? 8 : 1) * (is_gated(operands_.activation) ? 2 : 1);
}

bool Oracle::has_non_finite_floats() const {
  if (!has_fp32_inputs(operands_)) return false;
  std::atomic<bool> found = false;
  for (const TensorView* view : {&operands_.a, &operands_.b}) {
    for_each_block(batch_count(view->shape), view->shape[-2], view->shape[-1], 0, [&](const Block& block) {
      const ScaledMatrix matrix = input(*view, {}, block.batch, Decoded::neither);
      for (std::int64_t row = block.first_row; row < block.first_row + block.rows; ++row) {
        for (std::int64_t column = block.first_column; column < block.first_column + block.columns; ++column) {
          if (!std::isfinite(matrix.at(row, column))) found = true;
        }
      }
    });
  }
  return found;
}

ScaledMatrix Oracle::b(std::int64_t batch) const { return input(operands_.b, operands_.b_scaling, batch, Decoded::b); }

ScaledMatrix Oracle::input(const TensorView& view, const std::optional<Scaling>& scaling, std::int64_t batch,
                           Decoded which) const {
  const ScaledMatrix matrix(view, scaling, batch);
  if (float_way_ && float_way_->precision == Precision::tf32) return matrix.rounded_to_tf32();
  if (decoded_ == Decoded::neither || size_bytes(view.dtype) > 1) return matrix;
  return matrix.rounded_to(has_fp16_input() ? fp16 : bf16, /*in_registers=*/which == decoded_);
}

std::vector<Expectation> Oracle::expect(const Piece& piece, Indices rows, Indices columns) const {
  const ScaledMatrix first = input(operands_.a, operands_.a_scaling, piece.batch, Decoded::a);
  const ScaledMatrix second = b(piece.batch);
  const std::vector<std::int64_t> sources = product_columns(operands_, columns);
  BlockProduct product(first, second, piece.k, rows, sources);
  std::vector<Excursion> excursions(rows.size() * sources.size());
  while (product.advance()) {
    if (bounded_ && !float_way_) follow(product, has_fp16_input() ? 0x1p-14 : 0x1p-126, excursions);
  }
  const std::vector<double> losses = bounded_ && float_way_
                                         ? float_losses(first, second, piece.k, rows, sources, *float_way_)
                                     : loses_fp8_bits_ ? fp8_losses(first, second, piece.k, rows, sources, promoted_)
                                                       : std::vector<double>(excursions.size());

  const Activation activation = operands_.activation;
  const Epilogue epilogue(operands_, piece);
  const ErrorBound bound(operands_, piece, arithmetic_);
  const auto estimate = [&](std::size_t i, std::size_t j) {
    const std::size_t at = i * sources.size() + j;
    return bound.before_activation(epilogue.terms(rows[i], sources[j], product.sum(i, j)), excursions[at].peak(),
                                   losses[at]);
  };
  std::vector<Expectation> expectations;
  expectations.reserve(rows.size() * columns.size());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    for (std::size_t j = 0; j < columns.size(); ++j) {
      const auto [value, most] = is_gated(activation) ? bound.gated(estimate(i, j), estimate(i, columns.size() + j))
                                                      : bound.activated(estimate(i, j));
      const double error = bounded_ ? most : 0;
      expectations.push_back({value, value - error, value + error});
    }
  }
  return expectations;
}

}  // namespace tilery::reference
