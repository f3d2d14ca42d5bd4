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

/// The number whose last place is 1. With a code in its low bits, it is greater by the code's value.
template <DType Type>
inline constexpr u32 whole_numbers = Type == bf16 ? 0x43004300 : 0x64006400;

/// The `values` of integers include `whole_numbers`, which goes away with the zero point.
template <>
struct CodePairs<DType::int4> {
  static constexpr u32 usual_zero = numbers::int4_offset;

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
    return ptx::pick_bytes(word, whole_numbers<Type>, i == 0 ? 0x5150 : 0x5352);
  }
};

template <>
struct CodePairs<DType::e2m1> : E2m1Bits {
  template <DType Type>
  TILERY_DEVICE static u32 values(u32 word, int i) {
    constexpr int up = Type == bf16 ? 0 : 3;  // fp16 has three more bits of fraction.
    u32 placed = 0;
    if (i == 3) {
      placed = ptx::mask_and_merge(word >> (3 - up), exponent << up, word << 1 & sign);
      placed = ptx::mask_and_merge(word >> (7 - up), fraction << up, placed);
    } else if (Type == bf16) {
      placed = word << 3 * i & (sign | magnitude);
    } else {
      placed = ptx::mask_and_merge(word << (3 * i + up), magnitude << up, word << 3 * i & sign);
    }
    return ptx::multiply_pairs<Type>(placed, in_both_halves(Type == bf16 ? 0x7e80 : 0x7400));  // 2^126 or 2^14.
  }
};

}  // namespace tilery
