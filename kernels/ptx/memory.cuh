// Ordinary accesses that C++ cannot spell.
#pragma once

#include "base.h"

namespace tilery::ptx {

template <class Layout>
TILERY_DEVICE Layout& dynamic_shared() {
  static_assert(alignof(Layout) <= 1024);
  extern __shared__ __align__(1024) char dynamic_shared_bytes[];
  return *reinterpret_cast<Layout*>(dynamic_shared_bytes);
}

TILERY_DEVICE u32 shared_address(const void* pointer) { return static_cast<u32>(__cvta_generic_to_shared(pointer)); }

/// Stores four 8x8 matrices of 16-bit values. Lane l gives the address of row l % 8 of matrix l / 8.
TILERY_DEVICE void store_matrices(void* row, u32 m0, u32 m1, u32 m2, u32 m3) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)), "r"(m0),
               "r"(m1), "r"(m2), "r"(m3)
               : "memory");
}

TILERY_DEVICE void prefetch_to_l2(const void* global) { asm volatile("prefetch.global.L2 [%0];" ::"l"(global)); }

}  // namespace tilery::ptx
