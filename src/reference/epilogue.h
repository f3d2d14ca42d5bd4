// What happens to a sum of products: activation(alpha * sum + beta * c + bias).
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <optional>

#include "core/gemm_operands.h"
#include "reference/matrix.h"

namespace tilery::reference {

inline double activate(Activation activation, double x) {
  switch (activation) {
    case Activation::relu: return x < 0 ? 0 : x;
    case Activation::gelu: return x * (std::erfc(-x / std::numbers::sqrt2) / 2);  // 1 + erf would cancel for x < 0.
    case Activation::silu: return x / (1 + std::exp(-x));
    case Activation::none: break;
  }
  return x;
}

/// The three terms under the activation.
struct Terms {
  [[nodiscard]] double total() const { return product + c + bias; }

  double product = 0;
  double c = 0;
  double bias = 0;
};

/// The epilogue of one batch.
class Epilogue {
 public:
  Epilogue(const GemmOperands& operands, std::int64_t batch) : alpha_(operands.alpha), beta_(operands.beta) {
    if (operands.c) c_ = matrix_at(*operands.c, batch);
    if (const auto& bias = operands.bias) {
      bias_ = Matrix{static_cast<std::byte*>(bias->data), bias->dtype, 0, bias->strides[0]};
    }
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
