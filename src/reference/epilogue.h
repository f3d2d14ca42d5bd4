// What happens to a sum of products: activation(alpha * sum + beta * c + bias).
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <optional>
#include <span>
#include <vector>

#include "core/gemm_operands.h"
#include "reference/matrix.h"
#include "reference/piece.h"

namespace tilery::reference {

inline double activate(Activation activation, double x) {
  switch (activation) {
    case Activation::relu: return x < 0 ? 0 : x;
    case Activation::gelu: return x * (std::erfc(-x / std::numbers::sqrt2) / 2);  // 1 + erf would cancel for x < 0.
    case Activation::silu: return x / (1 + std::exp(-x));
    default: break;
  }
  return x;
}

inline constexpr double swiglu_limit = 7;
inline constexpr double swiglu_sharpness = 1.702;

/// A gated activation is the product of these two. Comparisons are such that NaN passes.
inline double gate_factor(Activation activation, double gate) {
  if (activation == Activation::swiglu) return activate(Activation::silu, gate);
  const double clamped = gate > swiglu_limit ? swiglu_limit : gate;
  return clamped / (1 + std::exp(-swiglu_sharpness * clamped));
}

inline double up_factor(Activation activation, double up) {
  if (activation == Activation::swiglu) return up;
  return (std::abs(up) > swiglu_limit ? std::copysign(swiglu_limit, up) : up) + 1;
}

/// The columns of b that make these of the result. Under a gated activation, first all their gates and then the rest.
inline std::vector<std::int64_t> product_columns(const GemmOperands& operands, std::span<const std::int64_t> columns) {
  std::vector<std::int64_t> result(columns.begin(), columns.end());
  if (!is_gated(operands.activation)) return result;
  const bool interleaved = operands.activation == Activation::clamped_swiglu;
  for (std::size_t j = 0; j < columns.size(); ++j) {
    if (interleaved) result[j] *= 2;
    result.push_back(result[j] + (interleaved ? 1 : operands.d.shape[-1]));
  }
  return result;
}

/// The three terms under the activation.
struct Terms {
  [[nodiscard]] double total() const { return product + c + bias; }

  double product = 0;
  double c = 0;
  double bias = 0;
};

/// Each of its rows is the bias of that matrix of the batch.
inline Matrix bias_rows(const TensorView& bias, std::int64_t batch) {
  const std::int64_t first = bias.rank() == 2 ? batch * bias.strides[0] : 0;
  return {static_cast<std::byte*>(bias.data) + first * size_bytes(bias.dtype), bias.dtype, 0, bias.strides[-1]};
}

/// The epilogue of one piece.
class Epilogue {
 public:
  Epilogue(const GemmOperands& operands, const Piece& piece) : alpha_(piece.alpha), beta_(piece.beta) {
    if (operands.c && beta_ != 0) c_ = matrix_at(*operands.c, piece.batch);
    if (operands.bias) bias_ = bias_rows(*operands.bias, piece.batch);
  }

  [[nodiscard]] Terms terms(std::int64_t row, std::int64_t column, double sum) const {
    return {alpha_ * sum, c_ ? beta_ * c_->at(row, column) : 0, bias_ ? bias_->at(row, column) : 0};
  }

 private:
  double alpha_;
  double beta_;
  std::optional<Matrix> c_;
  std::optional<Matrix> bias_;
};

}  // namespace tilery::reference
