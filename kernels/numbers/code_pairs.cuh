// From the words of a record to pairs of bf16 or fp16.
#pragma once

#include "numbers/code_words.h"
#include "ptx/narrow.cuh"
#include "ptx/pairs.cuh"

namespace tilery {

/// `values` gives those of pair number `i` in a word, exactly.
template <DType Element>
struct CodePairs {
  static_assert(is_fp8(Element));

  template <DType Type>
  TILERY_DEVICE static u32 values(u32 word, int i) {
    static_assert(Type == fp16);
    return ptx::widen_fp8<Element>(word >> 16 * i);
  }
};

template <DType Type = bf16>
TILERY_DEVICE constexpr u32 power_of_two(int exponent) {
  return Type == bf16 ? (127 + exponent) << 7 : (15 + exponent) << 10;
}

/// Two neighbouring bytes of a word, each as the low byte of a half. The high bytes are those of `base`.
TILERY_DEVICE u32 spread_bytes(u32 word, int pair, u32 base = 0) {
  return ptx::pick_bytes(word, base, pair == 0 ? 0x5150 : 0x5352);
}

/// The number whose last place is 1. With a code in its low bits, it is greater by the code's value.
template <DType Type>
inline constexpr u32 whole_numbers = Type == bf16 ? 0x43004300 : 0x64006400;

/// The `values` of integers include `whole_numbers`, which goes away with the zero point.
template <>
struct CodePairs<DType::int4> {
  static constexpr u32 usual_zero = numbers::int4_offset;
  TILERY_DEVICE static constexpr int tiny_exponent(DType type) { return type == bf16 ? -133 : -24; }

  /// These bits are the codes times 2 to the `tiny_exponent`, and 16 times that for an odd `i`.
  template <DType>
  TILERY_DEVICE static u32 tiny_values(u32 word, int i) {
    return word >> i / 2 * 8 & in_both_halves(0xf << i % 2 * 4);
  }

  template <DType Type>
  TILERY_DEVICE static u32 values(u32 word, int i) {
    return ptx::mask_and_merge(word >> 4 * i, in_both_halves(0xf), whole_numbers<Type>);
  }
};

template <>
struct CodePairs<DType::int8> {
  static constexpr u32 usual_zero = 128;

  template <DType Type>
  TILERY_DEVICE static u32 values(u32 word, int i) {
    static_assert(Type == fp16);
    return spread_bytes(word, i, whole_numbers<Type>);
  }
};

template <>
struct CodePairs<DType::e2m1> : E2m1Bits {
  TILERY_DEVICE static constexpr int tiny_exponent(DType type) { return type == bf16 ? -126 : -14; }

  /// These bits are the values times 2 to the `tiny_exponent`.
  template <DType Type>
  TILERY_DEVICE static u32 tiny_values(u32 word, int i) {
    u32 bits = rotate_left(word, turn(i)) & turning(i);
    if (i == 3) bits = ptx::mask_and_merge(word >> -top_turn, top, bits);
    return Type == bf16 ? bits : bits * 9 & (sign | magnitude << 3);  // fp16 has three more bits of fraction.
  }

  template <DType Type>
  TILERY_DEVICE static u32 values(u32 word, int i) {
    constexpr u32 undoing = power_of_two<Type>(-tiny_exponent(Type));
    return ptx::multiply_pairs<Type>(tiny_values<Type>(word, i), in_both_halves(undoing));
  }
};

}  // namespace tilery
