// The softmax of a thread's two rows, a block of keys at a time. The four lanes of a quad share each row.
//
// Exponents are taken from a reference score, which need not be the greatest: any will do that keeps them in range. So
// the reference moves only when a score passes it by a margin, and most blocks need no maximum and no rescaling.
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
    for (int i = 0; i < 2; ++i) rows_[i].log2_scale = scales.of[i] * log2_e;
  }

  TILERY_DEVICE void reset() {
#pragma unroll
    for (Row& row : rows_) row = {.log2_scale = row.log2_scale, .reference = minus_infinity()};
  }

  /// Whether all rows of the warp have seen a key, and have no base.
  [[nodiscard]] TILERY_DEVICE bool is_settled() const { return is_settled_; }

  /// Once it is settled: takes the block as if no reference had to move, unless its weights show that one may. No
  /// weight exceeds their sum, which is needed anyway. The answer is the same in all lanes.
  template <class Keep>
  TILERY_DEVICE bool try_to_add(const float (&scores)[Count], Keep keep) {
    constexpr float limit = 0.875F * static_cast<float>(u64{1} << (MarginBits + BiasBits));  // Exponents are rounded.
    const RowFactors sums = weigh(scores, keep);
    if (ptx::any_lane(!(ptx::max(sums.of[0], sums.of[1]) <= limit))) return false;
    add(sums);
    return true;
  }

  /// After `move_references`. `keep(i, first, second)` gets the weights of scores 2 i and 2 i + 1.
  template <class Keep>
  TILERY_DEVICE void add(const float (&scores)[Count], Keep keep) {
    add(weigh(scores, keep));
  }

  /// Returns what the earlier sums must be multiplied by. Each row decides for itself, so no other changes its bits.
  TILERY_DEVICE RowFactors move_references(float (&scores)[Count]) {
    const RowFactors factors{move(rows_[0], greatest(scores, 0)), move(rows_[1], greatest(scores, 1))};
    is_settled_ = !ptx::any_lane(is_huge(rows_[0]) || is_huge(rows_[1]));
    const float bases[] = {base_of(rows_[0]), base_of(rows_[1])};
    if (!is_settled_) {
#pragma unroll
      for (int i = 0; i < Count; ++i) ptx::accumulate(scores[i], bases[row_of(i)], -1);
    }
    return factors;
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
    const float scale = row.log2_scale * (1 / log2_e);
    return {.factor = sum == 0 ? 0 : ptx::approximate_reciprocal(sum),
            .lse = ptx::fma(base_of(row), scale, (row.offset + ptx::approximate_log2(sum)) * (1 / log2_e)),
            .top = ptx::fma(base_of(row), scale, row.offset * (1 / log2_e)),
            .sum = sum};
  }

 private:
  struct Row {
    float log2_scale;
    float reference;
    float offset = 0;  // The reference as an exponent of 2, or 0 if it has a base, less the bias.
    float sum = 0;     // Of this lane's keys.
  };

  /// Returns the sums of this lane's weights.
  template <class Keep>
  TILERY_DEVICE RowFactors weigh(const float (&scores)[Count], Keep keep) const {
    RowFactors sums;
#pragma unroll
    for (int i = 0; i < Count; i += 2) {
      const Row& row = rows_[row_of(i)];
      const float first = ptx::approximate_exp2(ptx::fma(scores[i], row.log2_scale, -row.offset));
      const float second = ptx::approximate_exp2(ptx::fma(scores[i + 1], row.log2_scale, -row.offset));
      keep(i / 2, first, second);
      float& sum = sums.of[row_of(i)];
      sum = i < 4 ? first + second : sum + (first + second);
    }
    return sums;
  }

  TILERY_DEVICE void add(const RowFactors& sums) {
    rows_[0].sum += sums.of[0];
    rows_[1].sum += sums.of[1];
  }

  /// Of this lane's scores, in two chains.
  TILERY_DEVICE static float greatest(const float (&scores)[Count], int row) {
    float even = scores[2 * row];
    float odd = scores[2 * row + 1];
#pragma unroll
    for (int i = 4; i < Count; i += 4) {
      even = ptx::max(even, scores[i + 2 * row]);
      odd = ptx::max(odd, scores[i + 2 * row + 1]);
    }
    return ptx::max(even, odd);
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
    const float exponent = ptx::fma(base_of(old) - base_of(row), row.log2_scale, old.offset - row.offset);
    const float factor = ptx::approximate_exp2(ptx::min(exponent, 0));  // It is above 0 only while the sums are 0.
    row.sum *= factor;
    return factor;
  }

  Row rows_[2]{};
  bool is_settled_ = false;
};

}  // namespace tilery
