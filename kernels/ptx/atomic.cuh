// What CTAs of different clusters tell each other through global memory.
#pragma once

#include "base.h"

namespace tilery::ptx {

TILERY_DEVICE u32 load_acquire(const u32* global) {
  u32 value;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(global) : "memory");
  return value;
}

TILERY_DEVICE void store_relaxed(u32* global, u32 value) {
  asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(global), "r"(value) : "memory");
}

/// Releases and acquires, and returns the earlier value.
TILERY_DEVICE u32 fetch_add(u32* global, u32 amount) {
  u32 before;
  asm volatile("atom.acq_rel.gpu.global.add.u32 %0, [%1], %2;" : "=r"(before) : "l"(global), "r"(amount) : "memory");
  return before;
}

/// Stores four values anywhere, or adds them atomically to global memory, which turns subnormal sums into 0.
TILERY_DEVICE void store_or_add(bool add, void* to, const float* values) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %5, 0; @!p st.v4.f32 [%0], {%1, %2, %3, %4}; "
      "@p red.relaxed.gpu.global.add.v4.f32 [%0], {%1, %2, %3, %4}; }" ::"l"(to),
      "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]), "r"(u32{add})
      : "memory");
}

}  // namespace tilery::ptx
