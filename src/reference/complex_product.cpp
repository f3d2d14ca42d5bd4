#include "reference/complex_product.h"

#include <algorithm>
#include <utility>

#include "core/complex.h"

namespace tilery::reference {
namespace {

Parts<SignedMatrix> signed_parts(const TensorView& view, std::int64_t batch) {
  const auto [real, imaginary] = parts_at(view, batch);
  return {{{real, 1}, {imaginary, view.is_conjugated ? -1.0 : 1.0}}};
}

}  // namespace

Parts<Matrix> parts_at(const TensorView& view, std::int64_t batch) {
  const auto [real, imaginary] = parts_of(view);
  return {matrix_at(real, batch), matrix_at(imaginary, batch)};
}

std::vector<TensorView> real_views(const TensorView& view) {
  if (!is_complex(view.dtype)) return {view};
  const auto [real, imaginary] = parts_of(view);
  return {real, imaginary};
}

std::vector<Matrix> planes_of_group(TensorView result, std::int64_t group) {
  result.shape[0] = std::max<std::int64_t>(result.shape[0], 1);
  std::vector<Matrix> planes;
  for (const TensorView& plane : real_views(result)) planes.push_back(matrix_at(plane, group));
  return planes;
}

RealProduct part_of_product(const GemmOperands& operands, const Piece& piece, int part, bool exchanged) {
  Parts<SignedMatrix> of_a = signed_parts(operands.a, piece.batch);
  Parts<SignedMatrix> of_b = signed_parts(operands.b.transposed(), piece.batch);
  // (w + xi)(y + zi) = (wy - xz) + (wz + xy)i
  if (part == 0) {
    of_b[1].sign = -of_b[1].sign;
  } else {
    std::swap(of_b[0], of_b[1]);
  }
  if (exchanged) {
    std::swap(of_a[0], of_a[1]);
    std::swap(of_b[0], of_b[1]);
  }
  return {ScaledMatrix(of_a), ScaledMatrix(of_b).transposed(), {2 * piece.k.begin, 2 * piece.k.end}};
}

ComplexEpilogue::ComplexEpilogue(const GemmOperands& operands, std::int64_t batch) : operands_(operands) {
  if (operands.c) c_ = parts_at(*operands.c, batch);
  if (!operands.bias) return;
  const auto [real, imaginary] = parts_of(*operands.bias);
  bias_ = {bias_rows(real, batch), bias_rows(imaginary, batch)};
}

ComplexTerms ComplexEpilogue::terms(int part, std::int64_t row, std::int64_t column, Parts<double> sum) const {
  const int other = 1 - part;
  const double sign = part == 0 ? -1 : 1;
  ComplexTerms terms{.own = {.product = operands_.alpha * sum[part]}};
  if (operands_.alpha_imaginary != 0) terms.crossed.product = sign * operands_.alpha_imaginary * sum[other];
  if (c_) {
    terms.own.c = operands_.beta * (*c_)[part].at(row, column);
    if (operands_.beta_imaginary != 0) terms.crossed.c = sign * operands_.beta_imaginary * (*c_)[other].at(row, column);
  }
  if (bias_) terms.own.bias = (*bias_)[part].at(row, column);
  return terms;
}

}  // namespace tilery::reference
