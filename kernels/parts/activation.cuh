#pragma once

#include "ptx/math.cuh"

namespace tilery {

TILERY_DEVICE float relu(float x) { return ptx::max(x, 0.0F); }

/// x * Phi(x). The polynomial is a weighted minimax fit of log2 Phi(-|x|). It keeps falling beyond the fitted range, so
/// the tail reaches 0 without a clamp.
TILERY_DEVICE float gelu(float x) {
  constexpr float coefficients[] = {-1.12720409e-06F, 1.99146216e-05F, -0.000100238845F,
                                    -0.00032495326F,  0.00727924518F,  -0.0526224375F,
                                    -0.459174901F,    -1.15110803F,    -1.0F};
  const float distance = ptx::abs(x);
  float log2_tail = coefficients[0];
#pragma unroll
  for (u32 i = 1; i < sizeof(coefficients) / sizeof(float); ++i)
    log2_tail = ptx::fma(log2_tail, distance, coefficients[i]);
  const float tail = ptx::approximate_exp2(log2_tail);
  return x * (x < 0.0F ? tail : 1.0F - tail);
}

/// x * sigmoid(slope * x).
TILERY_DEVICE float silu(float x, float slope = 1.0F) {
  return x * ptx::approximate_reciprocal(1.0F + ptx::approximate_exp2(x * (-log2_e * slope)));
}

template <Activation Act>
TILERY_DEVICE float gate(float gate, float up) {
  static_assert(is_gated(Act));
  constexpr float limit = 7;
  if constexpr (Act == Activation::swiglu) return silu(gate) * up;
  return silu(ptx::min(gate, limit), 1.702F) * (ptx::max(ptx::min(up, limit), -limit) + 1.0F);
}

template <Activation Act>
TILERY_DEVICE float activate(float x) {
  if constexpr (Act == Activation::relu) return relu(x);
  if constexpr (Act == Activation::gelu) return gelu(x);
  if constexpr (Act == Activation::silu) return silu(x);
  return x;
}

}  // namespace tilery
