// Narrow codes, arranged in words so that few instructions make pairs of bf16 or fp16 of them.
#pragma once

#include "numbers/codes.h"
#include "ptx/narrow.cuh"
#include "ptx/pairs.cuh"

namespace tilery {

TILERY_DEVICE constexpr u32 in_both_halves(u32 bits) { return bits * 0x10001; }

/// `arrange` gives the bits that pair number `i` takes in its word, from a code in the low bits of each half. `values`
/// takes it out again, exactly.
template <DType Element>
struct CodePairs {
  static_assert(is_fp8(Element));

  TILERY_DEVICE static u32 arrange(u32 codes, int i) { return ptx::pick_bytes(codes, 0, 0x4420) << 16 * i; }

  template <DType Type>
  TILERY_DEVICE static u32 values(u32 word, int i) {
    static_assert(Type == fp16);
    return ptx::widen_fp8<Element>(word >> 16 * i);
  }
};

/// The number whose last place is 1. With a code in its low bits, it is greater by the code's value.
template <DType Type>
inline constexpr u32 whole_numbers = Type == bf16 ? 0x43004300 : 0x64006400;

/// The `values` of integers include `whole_numbers`, which goes away with the zero point.
template <>
struct CodePairs<DType::int4> {
  static constexpr u32 usual_zero = numbers::int4_offset;

  TILERY_DEVICE static u32 arrange(u32 codes, int i) { return codes << 4 * i; }

  template <DType Type>
  TILERY_DEVICE static u32 values(u32 word, int i) {
    return ptx::mask_and_merge(word >> 4 * i, in_both_halves(0xf), whole_numbers<Type>);
  }
};

template <>
struct CodePairs<DType::int8> {
  static constexpr u32 usual_zero = 128;

  TILERY_DEVICE static u32 arrange(u32 codes, int i) { return CodePairs<DType::e4m3>::arrange(codes, i); }

  template <DType Type>
  TILERY_DEVICE static u32 values(u32 word, int i) {
    static_assert(Type == fp16);
    return ptx::pick_bytes(word, whole_numbers<Type>, i == 0 ? 0x5150 : 0x5352);
  }
};

/// A code's bits become the sign, the lowest two of the exponent and the highest of the fraction. That gives its value,
/// subnormal or not, times a power of two. Three pairs are a shift away from their places in bf16, and the fourth fills
/// the gaps.
template <>
struct CodePairs<DType::e2m1> {
  static constexpr u32 sign = 0x80008000;
  static constexpr u32 exponent = 0x01800180;
  static constexpr u32 fraction = 0x00400040;

  TILERY_DEVICE static u32 arrange(u32 codes, int i) {
    const u32 placed = (codes << 12 & sign) | (codes << 6 & (exponent | fraction));
    return i < 3 ? placed >> 3 * i : (placed & sign) >> 1 | (placed & exponent) << 3 | (placed & fraction) << 7;
  }

  template <DType Type>
  TILERY_DEVICE static u32 values(u32 word, int i) {
    constexpr int up = Type == bf16 ? 0 : 3;  // fp16 has three more bits of fraction.
    u32 placed = 0;
    if (i == 3) {
      placed = ptx::mask_and_merge(word >> (3 - up), exponent << up, word << 1 & sign);
      placed = ptx::mask_and_merge(word >> (7 - up), fraction << up, placed);
    } else if (Type == bf16) {
      placed = word << 3 * i & (sign | exponent | fraction);
    } else {
      placed = ptx::mask_and_merge(word << (3 * i + up), (exponent | fraction) << up, word << 3 * i & sign);
    }
    return ptx::multiply_pairs<Type>(placed, in_both_halves(Type == bf16 ? 0x7e80 : 0x7400));  // 2^126 or 2^14.
  }
};

}  // namespace tilery
