// How far a right result may lie from the float64 one. docs/checking.md derives this.
#pragma once

#include "core/gemm_operands.h"
#include "reference/check.h"
#include "reference/epilogue.h"

namespace tilery::reference {

/// As a share of the largest magnitude in a step, which cuts 16 products and the sum so far to 25 fraction bits of the
/// largest, and then cuts their total to fp32.
inline constexpr double tensor_core_step_error = 17 * 0x1p-25 + 0x1p-23;

/// Of 16 bits. Turing is allowed shorter steps than it takes, which lose more.
constexpr double products_in_a_step(TensorCores cores) {
  return cores == TensorCores::hopper ? 16 : cores == TensorCores::ampere ? 8 : 4;
}

/// The error of the steps that 16 products take, as such a share. Older tensor cores keep 24 bits, and Volta's 23.
constexpr double error_of_16_products(TensorCores cores) {
  if (cores == TensorCores::hopper) return tensor_core_step_error;
  const double products = products_in_a_step(cores);
  const double last_place = cores == TensorCores::volta ? 0x1p-23 : 0x1p-24;
  return 16 / products * ((products + 1) * last_place + 0x1p-23);
}

inline bool has_fp32_inputs(const GemmOperands& operands) {
  return part_type(operands.a.dtype) == fp32 && part_type(operands.b.dtype) == fp32;
}

struct Estimate {
  double value;  // In float64.
  double error;
};

class ErrorBound {
 public:
  ErrorBound(const GemmOperands& operands, const Piece& piece, Arithmetic arithmetic, TensorCores cores);

  /// No sum of consecutive products of this element exceeds `peak` in magnitude. With FP8 or fp32 inputs, what the
  /// sum loses is counted for each element.
  [[nodiscard]] Estimate before_activation(const Terms& terms, double peak, double counted_loss) const;
  /// These two end before the output is rounded.
  [[nodiscard]] Estimate activated(Estimate x) const;
  [[nodiscard]] Estimate gated(Estimate gate, Estimate up) const;

 private:
  [[nodiscard]] double after_smooth(Estimate x) const;

  Activation activation_;
  double alpha_;
  double per_peak_;
  double per_term_;
  double rounding_;
  double activation_error_;
  double least_error_;
  double underflow_;
};

}  // namespace tilery::reference
