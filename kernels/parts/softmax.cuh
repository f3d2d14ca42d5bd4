// The softmax of a thread's two rows, a block of keys at a time. The four lanes of a quad share each row.
//
// Exponents are taken from a reference score, which need not be the greatest: any will do that keeps them in range. So
// the reference moves only when a score passes it by a margin, and most blocks need no shuffle and no rescaling.
#pragma once

#include "parts/fragment.cuh"
#include "ptx/narrow.cuh"

namespace tilery {

TILERY_DEVICE float minus_infinity() { return ptx::float_from_bits(0xff800000); }

struct RowFactors {
  float of[2];
};

/// A score at the reference has the weight 2^`BiasBits`, and one at the margin 2^`MarginBits` times that.
template <int Count, int MarginBits, int BiasBits>
class OnlineSoftmax {
 public:
  /// The scores are yet to be multiplied by `scale`, which is positive.
  TILERY_DEVICE explicit OnlineSoftmax(float scale) { set_scales({scale, scale}); }

  TILERY_DEVICE void set_scales(const RowFactors& scales) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      rows_[i].scale = scales.of[i];
      rows_[i].log2_scale = scales.of[i] * log2_e;
    }
  }

  TILERY_DEVICE void reset() {
#pragma unroll
    for (Row& row : rows_) row = {.scale = row.scale, .log2_scale = row.log2_scale, .reference = minus_infinity()};
  }

  /// The same in all lanes.
  [[nodiscard]] TILERY_DEVICE bool may_overflow(const float (&scores)[Count]) const {
    bool passes[2];
    if (positive_limits_) {
      // The maximum of integers takes three at a time, and they agree with floats about what passes a positive limit.
      const auto as_int = [](float x) { return static_cast<int>(ptx::bits_of(x)); };
#pragma unroll
      for (int row = 0; row < 2; ++row)
        passes[row] = fold(scores, row, as_int, [](int a, int b) { return larger(a, b); }) > as_int(rows_[row].limit);
    } else {
#pragma unroll
      for (int row = 0; row < 2; ++row) passes[row] = !(greatest(scores, row) <= rows_[row].limit);
    }
    return ptx::any_lane(passes[0] || passes[1]);
  }

  /// Returns what the earlier sums must be multiplied by. Each row decides for itself, so no other changes its bits.
  TILERY_DEVICE RowFactors move_references(float (&scores)[Count]) {
    const RowFactors factors{move(rows_[0], greatest(scores, 0)), move(rows_[1], greatest(scores, 1))};
    positive_limits_ = !ptx::any_lane(!(rows_[0].limit > 0 && rows_[1].limit > 0));
    const float bases[] = {base_of(rows_[0]), base_of(rows_[1])};
    if (ptx::any_lane(bases[0] != 0 || bases[1] != 0)) {
#pragma unroll
      for (int i = 0; i < Count; ++i) ptx::accumulate(scores[i], bases[row_of(i)], -1);
    }
    return factors;
  }

  TILERY_DEVICE void exponentiate(float (&scores)[Count]) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      Row& row = rows_[row_of(i)];
      const float exponent = ptx::fma(scores[i], row.log2_scale, -row.offset);
      scores[i] = ptx::approximate_exp2(exponent);
      row.sum += scores[i];
    }
  }

  struct Total {
    float factor;  // For the sum of the values.
    float lse;
    float top;  // The log-sum-exp is this plus the log of `sum`.
    float sum;
  };

  [[nodiscard]] TILERY_DEVICE Total total(int index) const {
    const Row& row = rows_[index];
    float sum = row.sum + ptx::exchange(row.sum, 1);
    sum += ptx::exchange(sum, 2);
    return {.factor = sum == 0 ? 0 : ptx::approximate_reciprocal(sum),
            .lse = ptx::fma(base_of(row), row.scale, (row.offset + ptx::approximate_log2(sum)) * (1 / log2_e)),
            .top = ptx::fma(base_of(row), row.scale, row.offset * (1 / log2_e)),
            .sum = sum};
  }

 private:
  struct Row {
    float scale;
    float log2_scale;
    float reference;
    float offset = 0;  // The reference as an exponent of 2, or 0 if it has a base, less the bias.
    float sum = 0;     // Of this lane's keys.
    float limit = 0;   // Greater scores move the reference. If it has a base, all do.
  };

  /// Over this lane's scores of a row, in two chains.
  template <class Read, class Join>
  TILERY_DEVICE static auto fold(const float (&scores)[Count], int row, Read read, Join join) {
    auto even = read(scores[2 * row]);
    auto odd = read(scores[2 * row + 1]);
#pragma unroll
    for (int i = 4; i < Count; i += 4) {
      even = join(even, read(scores[i + 2 * row]));
      odd = join(odd, read(scores[i + 2 * row + 1]));
    }
    return join(even, odd);
  }

  TILERY_DEVICE static float greatest(const float (&scores)[Count], int row) {
    return fold(scores, row, [](float x) { return x; }, [](float a, float b) { return ptx::max(a, b); });
  }

  /// The rounding of so great an offset would show in the exponents.
  [[nodiscard]] TILERY_DEVICE static bool is_huge(const Row& row) {
    return !(ptx::abs(row.reference * row.log2_scale) <= 0x1p18F);
  }

  /// What is subtracted from the scores themselves.
  [[nodiscard]] TILERY_DEVICE static float base_of(const Row& row) {
    return is_huge(row) && row.reference != minus_infinity() ? row.reference : 0;
  }

  TILERY_DEVICE static float move(Row& row, float top) {
    top = ptx::max(top, ptx::exchange(top, 1));
    top = ptx::max(top, ptx::exchange(top, 2));
    const float margin = MarginBits * ptx::approximate_reciprocal(row.log2_scale);
    const Row old = row;
    row.reference = top <= old.reference + margin ? old.reference : top;
    row.offset = (is_huge(row) ? 0 : row.reference * row.log2_scale) - BiasBits;
    row.limit = base_of(row) == 0 ? row.reference + margin : ptx::float_from_bits(~0U);
    const float exponent = ptx::fma(base_of(old) - base_of(row), row.log2_scale, old.offset - row.offset);
    const float factor = ptx::approximate_exp2(ptx::min(exponent, 0));  // It is above 0 only while the sums are 0.
    row.sum *= factor;
    return factor;
  }

  Row rows_[2]{};
  bool positive_limits_ = false;  // In the whole warp.
};

}  // namespace tilery
