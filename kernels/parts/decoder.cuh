#pragma once

#include "numbers/code_pairs.cuh"
#include "numbers/packed.cuh"
#include "parts/weight_form.h"
#include "ptx/thread.cuh"

namespace tilery {

/// A thread's share of half a record, in registers, and the MMA fragments that it stands for: (code - zero) * scale,
/// rounded to `Type`, less the form's deferred bits.
template <WeightForm W, DType Type>
class Decoder {
 public:
  static constexpr int fragments = W.step_k / 2 / W.mma_k;

  TILERY_DEVICE void fetch(const char* record, u32 thread, int half) {
#pragma unroll
    for (int i = 0; i < W.vectors_per_half(); ++i)
      codes_[i].load_if(true,
                        record + ((half * W.vectors_per_half() + i) * warpgroup_threads + thread) * W.vector_bytes);
    if (W.blocks == 1 && half > 0) return;
    const u32 row_pair = W.shared == SharedScales::across_rows ? 0 : half * W.row_pairs + thread / 4;
    if constexpr (W.blocks > 0) scales_.load_if(true, record + W.scales_offset_bytes() + row_pair * scales_.bytes);
    if constexpr (W.zeros) zeros_.load_if(true, record + W.zeros_offset_bytes() + row_pair * zeros_.bytes);
  }

  /// For a whole warp.
  TILERY_DEVICE void decode(u32 (&pairs)[fragments][4]) const {
    if constexpr (W.favours_small_scales(Type)) {
      if (!ptx::any_lane(has_scale_above_one())) return decode_each</*ScalesAreSmall=*/true>(pairs);
    }
    decode_each</*ScalesAreSmall=*/false>(pairs);
  }

 private:
  using Codes = CodePairs<W.element>;

  static constexpr int pairs_per_word = 16 / W.code_bits();
  static constexpr DType exact = W.scales_in_pairs(Type) ? Type : fp16;  // Holds every code less its zero.

  /// Pairs 0 and 2 of a fragment lie in the first row, and 1 and 3 in the second.
  template <bool ScalesAreSmall>
  TILERY_DEVICE void decode_each(u32 (&pairs)[fragments][4]) const {
#pragma unroll
    for (int place = 0; place < 4 * fragments; ++place) {
      const u32 word = codes_[place / pairs_per_word / 4].words[place / pairs_per_word % 4];
      const int block = place / 4 * W.blocks_per_half() / fragments;
      u32& pair = pairs[place / 4][place % 4];
      if constexpr (ScalesAreSmall) {
        pair = with_small_scale(word, place % pairs_per_word, block, place % 2);
      } else {
        pair = with_any_scale(word, place % pairs_per_word, block, place % 2);
      }
    }
  }

  [[nodiscard]] TILERY_DEVICE u32 with_any_scale(u32 word, int i, int block, int row) const {
    if constexpr (W.deferred_bits(Type) > 0) {
      return scaled_from_tiny(Codes::template tiny_values<Type>(word, i), block, row);
    } else {
      u32 pair = Codes::template values<exact>(word, i);
      if constexpr (numbers::is_integer(W.element)) pair = ptx::subtract_pairs<exact>(pair, zero(block, row));
      return scaled(pair, block, row);
    }
  }

  /// Of e8m0 scales. NaN counts as above.
  [[nodiscard]] TILERY_DEVICE bool has_scale_above_one() const {
    u32 any = 0;
#pragma unroll
    for (int i = 0; i < scales_.word_count; ++i) any |= scales_.words[i];
    return (any & 0x80808080) != 0;
  }

  /// An e8m0 scale of 1 or less leaves room in bf16's exponent to undo all of the `tiny_exponent`. The result has
  /// the same bits as `with_any_scale` gives.
  [[nodiscard]] TILERY_DEVICE u32 with_small_scale(u32 word, int i, int block, int row) const {
    const u32 exponents =
        spread_bytes(scales_.words[block / 2], block % 2) + in_both_halves(-Codes::tiny_exponent(bf16));
    return ptx::multiply_pairs<bf16>(Codes::template tiny_values<bf16>(word, i), ptx::half_twice(exponents << 7, row));
  }

  [[nodiscard]] TILERY_DEVICE u32 zero(int block, int row) const {
    if constexpr (!W.zeros) return whole_numbers<exact> | in_both_halves(Codes::usual_zero);
    return ptx::half_twice(spread_bytes(zeros_.words[block / 2], block % 2, whole_numbers<exact>), row);
  }

  [[nodiscard]] TILERY_DEVICE u32 scaled(u32 pair, int block, int row) const {
    if constexpr (!W.scales_in_pairs(Type)) {
      const float scale = W.blocks > 0 ? scales_[2 * block + row] : 1;
      return ptx::pack<Type>(ptx::widen_fp16(pair) * scale, ptx::widen_fp16(pair >> 16) * scale);
    } else if constexpr (W.blocks > 0) {
      return ptx::multiply_pairs<Type>(pair, ptx::half_twice(scales_of_both_rows(block), row));
    } else {
      return pair;
    }
  }

  [[nodiscard]] TILERY_DEVICE u32 scaled_from_tiny(u32 pair, int block, int row) const {
    constexpr int lift = -Codes::tiny_exponent(Type) - W.deferred_bits(Type);
    constexpr int second_row_bits = W.element == DType::int4 ? 4 : 0;
    const auto scale_times = [&](u32 factors) {
      return ptx::half_twice(ptx::multiply_pairs<Type>(scales_of_both_rows(block), factors), row);
    };
    const u32 scale = scale_times(power_of_two<Type>(lift) | power_of_two<Type>(lift - second_row_bits) << 16);
    if constexpr (W.zeros) {
      const u32 zeros = spread_bytes(zeros_.words[block / 2], block % 2);
      pair = ptx::subtract_pairs<bf16>(pair, ptx::half_twice(zeros << row * second_row_bits, row));
    } else if constexpr (W.element == DType::int4) {
      // The usual zero is a power of two, so its product with the scale is exact.
      constexpr u32 minus_eight = 0x8000 | power_of_two(3 - W.deferred_bits(Type));
      return ptx::fma_bf16_pairs(pair, scale, scale_times(in_both_halves(minus_eight)));
    }
    return ptx::multiply_pairs<Type>(pair, scale);
  }

  [[nodiscard]] TILERY_DEVICE u32 scales_of_both_rows(int block) const {
    if constexpr (W.scale == Type) {
      return scales_.words[block];
    } else if constexpr (W.scale == DType::e4m3 && Type == fp16) {
      return ptx::widen_fp8<W.scale>(scales_.words[block / 2] >> block % 2 * 16);
    } else if constexpr (W.scale == DType::ue8m0) {
      // As an exponent of bf16, the first code would be 0 and not 2^-127, and the last infinity and not NaN.
      const u32 powers = spread_bytes(scales_.words[block / 2], block % 2) << 7;
      constexpr u32 least = power_of_two(-126) / 2;
      const u32 zero_or_nan = ptx::subtract_pairs<bf16>(powers, powers);
      return ptx::subtract_pairs<bf16>(ptx::max_magnitudes<bf16>(powers, in_both_halves(least)), zero_or_nan);
    } else {
      return ptx::pack<Type>(scales_[2 * block], scales_[2 * block + 1]);
    }
  }

  Packed<DType::uint8, W.vector_bytes> codes_[W.vectors_per_half()];
  Packed<W.scale, 2 * W.blocks_per_half()> scales_;
  Packed<DType::uint8, 2 * W.blocks_per_half()> zeros_;
};

}  // namespace tilery
