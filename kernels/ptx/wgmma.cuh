// Hopper's asynchronous MMA, issued by a whole warpgroup.
#pragma once

#include "ptx/memory.cuh"

namespace tilery::ptx {

/// Describes a matrix in shared memory with the 128-byte swizzle. Adding bytes / 16 to it moves its start.
TILERY_DEVICE u64 matrix_descriptor(const void* start, u32 leading_bytes, u32 stride_bytes) {
  constexpr u32 address_mask = 0x3ffff;
  constexpr u32 swizzle_128 = 1U << 30;
  const u32 low = (shared_address(start) & address_mask) / 16 | leading_bytes / 16 << 16;
  return u64{stride_bytes / 16 | swizzle_128} << 32 | low;
}

// An asm statement has to name each register, so the lists are built up 32 accumulators at a time.
// clang-format off
#define TILERY_TEN(tens) \
  "%" #tens "0, %" #tens "1, %" #tens "2, %" #tens "3, %" #tens "4, " \
  "%" #tens "5, %" #tens "6, %" #tens "7, %" #tens "8, %" #tens "9, "
#define TILERY_30 TILERY_TEN() TILERY_TEN(1) TILERY_TEN(2)
#define TILERY_60 TILERY_30 TILERY_TEN(3) TILERY_TEN(4) TILERY_TEN(5)
#define TILERY_90 TILERY_60 TILERY_TEN(6) TILERY_TEN(7) TILERY_TEN(8)
#define TILERY_120 TILERY_90 TILERY_TEN(9) TILERY_TEN(10) TILERY_TEN(11)
#define TILERY_D4(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
#define TILERY_D16(i) TILERY_D4(i), TILERY_D4((i) + 4), TILERY_D4((i) + 8), TILERY_D4((i) + 12)
#define TILERY_D32(i) TILERY_D16(i), TILERY_D16((i) + 16)

#define TILERY_WGMMA_OF(types, n, accumulators, flag, rest, ...)                                        \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, " flag ", 0; "                                      \
               "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." types " {" accumulators "}, " rest "; }" \
               : __VA_ARGS__                                                                           \
               : "r"(u32{accumulate}), "l"(a), "l"(b), "n"(int{TransposeA}), "n"(int{TransposeB}))
#define TILERY_WGMMA(n, ...)                                                    \
  if constexpr (N == (n) && Input == bf16) TILERY_WGMMA_OF("bf16.bf16", n, __VA_ARGS__); \
  if constexpr (N == (n) && Input == fp16) TILERY_WGMMA_OF("f16.f16", n, __VA_ARGS__)

/// d (64 x N, N / 2 values in each thread) = a (64 x 16) * b (16 x N), plus d itself if `accumulate`.
/// An operand is transposed if its K axis is not the dense one.
template <int N, DType Input, bool TransposeA, bool TransposeB>
TILERY_DEVICE void wgmma(float* d, u64 a, u64 b, bool accumulate) {
  static_assert(N % 64 == 0 && N <= 256 && (Input == bf16 || Input == fp16));
  TILERY_WGMMA(64, TILERY_30 "%30, %31", "%32", "%33, %34, add, 1, 1, %35, %36",
               TILERY_D32(0));
  TILERY_WGMMA(128, TILERY_60 "%60, %61, %62, %63", "%64", "%65, %66, add, 1, 1, %67, %68",
               TILERY_D32(0), TILERY_D32(32));
  TILERY_WGMMA(192, TILERY_90 "%90, %91, %92, %93, %94, %95", "%96", "%97, %98, add, 1, 1, %99, %100",
               TILERY_D32(0), TILERY_D32(32), TILERY_D32(64));
  TILERY_WGMMA(256, TILERY_120 "%120, %121, %122, %123, %124, %125, %126, %127", "%128",
               "%129, %130, add, 1, 1, %131, %132", TILERY_D32(0), TILERY_D32(32), TILERY_D32(64), TILERY_D32(96));
}
// clang-format on

TILERY_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
TILERY_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending>
TILERY_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Emits nothing, but keeps the compiler from moving a use of `value` across this point.
TILERY_DEVICE void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }

}  // namespace tilery::ptx
