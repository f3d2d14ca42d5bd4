#pragma once

#include "attention/config.h"
#include "parts/softmax.cuh"
#include "parts/staging.cuh"

namespace tilery {

/// A thread's sums of weighted values, for each strip of its warp.
template <AttentionConfig C>
struct ValueSums {
  static constexpr int pair_size = C.half_sums ? 1 : 2;  // In registers.
  static constexpr int strip_size = C.tile_v / 4 * pair_size;

  TILERY_DEVICE void rescale(int strip, const RowFactors& factors) {
    if (!ptx::any_lane(factors.of[0] != 1 || factors.of[1] != 1)) return;
#pragma unroll
    for (int i = 0; i < strip_size; ++i) {
      auto& sum = values[strip * strip_size + i];
      if constexpr (C.half_sums) {
        sum = ptx::pack<fp16>(pair(strip, i).first * factors.of[i % 2], pair(strip, i).second * factors.of[i % 2]);
      } else {
        sum *= factors.of[row_of(i)];
      }
    }
  }

  /// Two neighbours of row `index % 2`.
  [[nodiscard]] TILERY_DEVICE Pair<float> pair(int strip, int index) const {
    const auto* const at = values + strip * strip_size + index * pair_size;
    if constexpr (C.half_sums) {
      return {ptx::widen_fp16(static_cast<u16>(*at)), ptx::widen_fp16(static_cast<u16>(*at >> 16))};
    } else {
      return {at[0], at[1]};
    }
  }

  Either<C.half_sums, u32, float> values[C.strips() * strip_size]{};
};

}  // namespace tilery
