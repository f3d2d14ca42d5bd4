// What happens to a token before it is attended to: its scale, its rotation and its way into a cache.
#pragma once

#include <span>

#include "reference/attention_sequences.h"

namespace tilery::reference {

/// `head` is one of `heads`, which counts those of the scaled tensor. A negative entry gives NaN.
double scale_of(const ScaleOperand& scale, const Sequence& sequence, std::int64_t head, std::int64_t heads);

/// What is rounded to a code. Under a scale of 0 all codes stand for 0, and the code is 0.
template <class Real>
Real unscaled(Real value, Real scale) {
  return scale == 0 ? 0 : value / scale;
}

/// In place, and not yet rounded to `type`, which is that of the head. The arithmetic is fp32 if that has 16 bits.
void rotate(const RotaryOperand& rotary, std::int64_t position, DType type, std::span<double> head);

/// Writes the new tokens into k and v, with the very bits that a GPU gives them.
void append(const AttentionOperands& operands);

}  // namespace tilery::reference
