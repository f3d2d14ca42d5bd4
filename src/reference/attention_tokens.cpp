#include "reference/attention_tokens.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace tilery::reference {
namespace {

template <class Real>
void rotate_in(const RotaryOperand& rotary, std::int64_t position, std::span<double> head) {
  const Matrix cosines = matrix_at(rotary.cos, 0);
  const Matrix sines = matrix_at(rotary.sin, 0);
  const std::int64_t pairs = rotary.cos.shape[1];
  for (std::int64_t pair = 0; pair < pairs; ++pair) {
    double& first = head[rotary.interleaved ? 2 * pair : pair];
    double& second = head[rotary.interleaved ? 2 * pair + 1 : pair + pairs];
    const auto x = static_cast<Real>(first);
    const auto y = static_cast<Real>(second);
    const auto cos = static_cast<Real>(cosines.at(position, pair));
    const auto sin = static_cast<Real>(sines.at(position, pair));
    first = std::fma(x, cos, -(y * sin));
    second = std::fma(y, cos, x * sin);
  }
}

void append_to(const TensorView& cache, const TensorView& tokens, const ScaleOperand& scale,
               const RotaryOperand* rotary, const AttentionOperands& operands, const Sequence& sequence) {
  const std::int64_t heads = cache.shape[2];
  const std::int64_t turned = rotary != nullptr ? 2 * rotary->cos.shape[1] : 0;
  std::vector<double> row(cache.shape[3]);
  for (std::int64_t key = sequence.cached; key < sequence.keys; ++key) {
    const std::optional<Slot> slot = slot_of(operands, sequence, key);
    const std::int64_t token = sequence.first_new + key - sequence.cached;
    for (std::int64_t head = 0; slot && head < heads; ++head) {
      const Matrix from = head_of(tokens, sequence.batch, head);
      const Matrix to = head_of(cache, slot->page, head);
      const auto divisor = static_cast<float>(scale_of(scale, sequence, head, heads));
      for (std::int64_t dim = 0; dim < std::ssize(row); ++dim) row[dim] = from.at(token, dim);
      if (rotary != nullptr) rotate(*rotary, key, tokens.dtype, row);
      for (std::int64_t dim = 0; dim < std::ssize(row); ++dim) {
        if (from.dtype != to.dtype) {
          to.set(slot->token, dim, unscaled(static_cast<float>(row[dim]), divisor));
        } else if (dim < turned) {
          to.set(slot->token, dim, row[dim]);
        } else {
          std::memcpy(to.address(slot->token, dim), from.address(token, dim), size_bytes(to.dtype));
        }
      }
    }
  }
}

}  // namespace

double scale_of(const ScaleOperand& scale, const Sequence& sequence, std::int64_t head, std::int64_t heads) {
  if (!scale.tensor) return scale.value;
  const double entry = matrix_at(*scale.tensor, 0).at(sequence.number, head / (heads / scale.tensor->shape[1]));
  return entry < 0 ? std::numeric_limits<double>::quiet_NaN() : entry;
}

void rotate(const RotaryOperand& rotary, std::int64_t position, DType type, std::span<double> head) {
  const auto turn = type <= fp16 ? rotate_in<float> : rotate_in<double>;
  turn(rotary, std::min(position, rotary.cos.shape[0] - 1), head);
}

void append(const AttentionOperands& operands) {
  if (!operands.appends()) return;
  const RotaryOperand* rotary = operands.rotary ? &*operands.rotary : nullptr;
  for (const Sequence& sequence : numbered_sequences(operands)) {
    append_to(operands.k, *operands.new_k, operands.k_scale, rotary, operands, sequence);
    if (operands.new_v) append_to(operands.v, *operands.new_v, operands.v_scale, nullptr, operands, sequence);
  }
}

}  // namespace tilery::reference
