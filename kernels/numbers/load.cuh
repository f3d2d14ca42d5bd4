#pragma once

#include "ptx/math.cuh"
#include "ptx/memory.cuh"

namespace tilery {

/// The bits of the first `valid` of `Count` evenly spaced elements, and 0 for the rest. Nothing here waits for a load.
template <int Count>
TILERY_DEVICE void load_bits(u32 (&bits)[Count], DType type, const char* first, i64 stride_bytes, int valid) {
#pragma unroll
  for (int i = 0; i < Count; ++i, first += stride_bytes) bits[i] = ptx::load_if(i < valid, type == fp32, first);
}

/// Exact.
TILERY_DEVICE float to_float(u32 bits, DType type) {
  const float widened = ptx::widen_fp16(static_cast<u16>(bits));
  const float shifted = ptx::float_from_bits(bits << (type == bf16 ? 16 : 0));
  return type == fp16 ? widened : shifted;
}

TILERY_DEVICE float load_float(const char* global, DType type, bool valid = true) {
  return to_float(ptx::load_if(valid, type == fp32, global), type);
}

/// As `to_float`, and for ue8m0. Its first code is a subnormal number in fp32, and its last is NaN.
TILERY_DEVICE float scale_to_float(u32 bits, DType type) {
  const float power = ptx::float_from_bits(bits << 23 | (bits - 1 >= 0xfe ? 1 << 22 : 0));
  return type == DType::ue8m0 ? power : to_float(bits, type);
}

}  // namespace tilery
