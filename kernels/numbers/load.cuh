#pragma once

#include "ptx/math.cuh"

namespace tilery {

/// Reads the first `valid` of `Count` evenly spaced elements, exactly, and takes 0 for the rest. Their type is tested
/// outside the loops, so that all the loads are in flight together.
template <int Count>
TILERY_DEVICE void load_as_floats(float (&values)[Count], DType type, const char* first, i64 stride_bytes, int valid) {
  if (type == fp32) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      values[i] = i < valid ? *reinterpret_cast<const float*>(first + i * stride_bytes) : 0.0F;
    }
    return;
  }
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    const u16 bits = i < valid ? *reinterpret_cast<const u16*>(first + i * stride_bytes) : 0;
    values[i] = type == bf16 ? ptx::float_from_bits(u32{bits} << 16) : ptx::widen_fp16(bits);
  }
}

}  // namespace tilery
