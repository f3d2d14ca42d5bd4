// Scalar arithmetic and conversions, each one instruction.
#pragma once

#include "ptx/target.cuh"

namespace tilery::ptx {

TILERY_DEVICE float fma(float a, float b, float c) { return __fmaf_rn(a, b, c); }

/// sum += a * b. Being volatile, it is never computed ahead of a branch and selected afterwards.
TILERY_DEVICE void accumulate(float& sum, float a, float b) {
  asm volatile("fma.rn.f32 %0, %1, %2, %0;" : "+f"(sum) : "f"(a), "f"(b));
}

TILERY_DEVICE float abs(float x) {
  float result;
  asm("abs.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

TILERY_DEVICE float float_from_bits(u32 bits) {
  float value;
  asm("mov.b32 %0, %1;" : "=f"(value) : "r"(bits));
  return value;
}

TILERY_DEVICE u32 bits_of(float value) {
  u32 bits;
  asm("mov.b32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
}

/// Not `!(abs(x) >= 0)`, which the ptxas of NVRTC 13.0 can take to be always false.
TILERY_DEVICE bool is_nan(float x) { return x != x; }  // NOLINT(misc-redundant-expression)

TILERY_DEVICE u32 count_ones(u32 bits) {
  u32 result;
  asm("popc.b32 %0, %1;" : "=r"(result) : "r"(bits));
  return result;
}

/// NaN if either is NaN.
TILERY_DEVICE float max(float a, float b) {
  float result;
  if constexpr (target < 80) {
    asm("max.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
    return is_nan(a) || is_nan(b) ? float_from_bits(0x7fffffff) : result;
  }
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

/// Likewise.
TILERY_DEVICE float min(float a, float b) {
  float result;
  if constexpr (target < 80) {
    asm("min.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
    return is_nan(a) || is_nan(b) ? float_from_bits(0x7fffffff) : result;
  }
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

/// Good to 2 ulp. Subnormal results become 0.
TILERY_DEVICE float approximate_exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

/// Good to 2^-22.
TILERY_DEVICE float approximate_log2(float x) {
  float result;
  asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

/// Good to 1 ulp. Subnormal results become 0.
TILERY_DEVICE float approximate_reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

/// Good to 2^-11 of its value.
TILERY_DEVICE float approximate_tanh(float x) {
  if constexpr (is_volta) {  // Near 0 the difference cancels, and x itself is closer.
    const float far = fma(approximate_reciprocal(1.0F + approximate_exp2(x * (2 * log2_e))), -2.0F, 1.0F);
    return abs(x) < 0x1p-7F ? x : far;
  }
  float result;
  asm("tanh.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

/// The lowest `count` bits, or all from 32 on.
TILERY_DEVICE u32 low_bits(u32 count) {
  u32 rest;
  asm("shl.b32 %0, -1, %1;" : "=r"(rest) : "r"(count));
  return ~rest;
}

/// Two values rounded to nearest, the first in the low half.
template <DType Type>
TILERY_DEVICE u32 pack(float low, float high) {
  static_assert(Type == bf16 || Type == fp16);
  u32 pair;
  if constexpr (target < 80) {
    const auto code = [](float x) { return is_nan(x) ? 0x7fff : (bits_of(x) + 0x7fff + (bits_of(x) >> 16 & 1)) >> 16; };
    if constexpr (Type == bf16) return code(low) | code(high) << 16;
    asm("{ .reg .b16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b}; }"
        : "=r"(pair)
        : "f"(low), "f"(high));
    return pair;
  }
  if constexpr (Type == bf16) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  if constexpr (Type == fp16) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

TILERY_DEVICE float widen_fp16(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

/// Byte i of the result is the one that hex digit i of `selector` names: 0 to 3 of `low`, or 4 to 7 of `high`.
TILERY_DEVICE u32 pick_bytes(u32 low, u32 high, u32 selector) {
  u32 result;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
  return result;
}

/// |a - b| for each of four unsigned bytes.
TILERY_DEVICE u32 byte_distances(u32 a, u32 b) {
  u32 result;
  asm("vabsdiff4.u32.u32.u32 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(0));
  return result;
}

}  // namespace tilery::ptx
