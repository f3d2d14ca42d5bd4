#pragma once

#include "numbers/code_pairs.cuh"

namespace tilery {

/// One of the two pairs of FP8 or int8 codes in a word, as bf16 or fp16 and divided by 2^`Shift`. Exact.
template <DType From, DType To, int Shift>
TILERY_DEVICE u32 widen_pair(u32 word, int pair) {
  u32 halves;
  if constexpr (From == DType::int8) {
    constexpr u32 zero = whole_numbers<fp16> + in_both_halves(CodePairs<From>::usual_zero);
    halves = ptx::subtract_pairs<fp16>(CodePairs<From>::template values<fp16>(word ^ 0x80808080, pair), zero);
  } else {
    halves = ptx::widen_fp8<From>(word, pair);
  }
  if constexpr (Shift > 0) halves = ptx::multiply_pairs<fp16>(halves, in_both_halves(power_of_two<fp16>(-Shift)));
  if constexpr (To == fp16) return halves;
  return ptx::pack<bf16>(ptx::widen_fp16(static_cast<u16>(halves)), ptx::widen_fp16(static_cast<u16>(halves >> 16)));
}

}  // namespace tilery
