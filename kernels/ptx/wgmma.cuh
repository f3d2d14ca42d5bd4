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

// An asm statement has to name each register, so the lists are built up eight accumulators at a time.
// clang-format off
#define TILERY_EIGHT(a, b, c, d, e, f, g, h) "%" #a ", %" #b ", %" #c ", %" #d ", %" #e ", %" #f ", %" #g ", %" #h
#define TILERY_NAMES_16 TILERY_EIGHT(0, 1, 2, 3, 4, 5, 6, 7)
#define TILERY_NAMES_32 TILERY_NAMES_16 ", " TILERY_EIGHT(8, 9, 10, 11, 12, 13, 14, 15)
#define TILERY_NAMES_48 TILERY_NAMES_32 ", " TILERY_EIGHT(16, 17, 18, 19, 20, 21, 22, 23)
#define TILERY_NAMES_64 TILERY_NAMES_48 ", " TILERY_EIGHT(24, 25, 26, 27, 28, 29, 30, 31)
#define TILERY_NAMES_80 TILERY_NAMES_64 ", " TILERY_EIGHT(32, 33, 34, 35, 36, 37, 38, 39)
#define TILERY_NAMES_96 TILERY_NAMES_80 ", " TILERY_EIGHT(40, 41, 42, 43, 44, 45, 46, 47)
#define TILERY_NAMES_112 TILERY_NAMES_96 ", " TILERY_EIGHT(48, 49, 50, 51, 52, 53, 54, 55)
#define TILERY_NAMES_128 TILERY_NAMES_112 ", " TILERY_EIGHT(56, 57, 58, 59, 60, 61, 62, 63)
#define TILERY_NAMES_144 TILERY_NAMES_128 ", " TILERY_EIGHT(64, 65, 66, 67, 68, 69, 70, 71)
#define TILERY_NAMES_160 TILERY_NAMES_144 ", " TILERY_EIGHT(72, 73, 74, 75, 76, 77, 78, 79)
#define TILERY_NAMES_176 TILERY_NAMES_160 ", " TILERY_EIGHT(80, 81, 82, 83, 84, 85, 86, 87)
#define TILERY_NAMES_192 TILERY_NAMES_176 ", " TILERY_EIGHT(88, 89, 90, 91, 92, 93, 94, 95)
#define TILERY_NAMES_208 TILERY_NAMES_192 ", " TILERY_EIGHT(96, 97, 98, 99, 100, 101, 102, 103)
#define TILERY_NAMES_224 TILERY_NAMES_208 ", " TILERY_EIGHT(104, 105, 106, 107, 108, 109, 110, 111)
#define TILERY_NAMES_240 TILERY_NAMES_224 ", " TILERY_EIGHT(112, 113, 114, 115, 116, 117, 118, 119)
#define TILERY_NAMES_256 TILERY_NAMES_240 ", " TILERY_EIGHT(120, 121, 122, 123, 124, 125, 126, 127)
#define TILERY_D4(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
#define TILERY_D8(i) TILERY_D4(i), TILERY_D4((i) + 4)
#define TILERY_D16(i) TILERY_D8(i), TILERY_D8((i) + 8)
#define TILERY_D32(i) TILERY_D16(i), TILERY_D16((i) + 16)
#define TILERY_D64(i) TILERY_D32(i), TILERY_D32((i) + 32)

#define TILERY_WGMMA_OF(types, n, flag, a_at, b_at, a_turned, b_turned, ...)                         \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, %" #flag ", 0; "                                  \
               "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." types " {" TILERY_NAMES_##n "}, "   \
               "%" #a_at ", %" #b_at ", add, 1, 1, %" #a_turned ", %" #b_turned "; }"                \
               : __VA_ARGS__                                                                         \
               : "r"(u32{accumulate}), "l"(a), "l"(b), "n"(int{TransposeA}), "n"(int{TransposeB}))
#define TILERY_WGMMA(n, ...)                                                             \
  if constexpr (N == (n) && Input == bf16) TILERY_WGMMA_OF("bf16.bf16", n, __VA_ARGS__); \
  if constexpr (N == (n) && Input == fp16) TILERY_WGMMA_OF("f16.f16", n, __VA_ARGS__)

/// d (64 x N, N / 2 values in each thread) = a (64 x 16) * b (16 x N), plus d itself if `accumulate`.
/// An operand is transposed if its K axis is not the dense one.
template <int N, DType Input, bool TransposeA, bool TransposeB>
TILERY_DEVICE void wgmma(float* d, u64 a, u64 b, bool accumulate) {
  static_assert(Input == bf16 || Input == fp16);
  static_assert(N == 16 || N == 144 || (N % 32 == 0 && N <= 256 && N != 224), "Add a line for this width below.");
  TILERY_WGMMA(16, 8, 9, 10, 11, 12, TILERY_D8(0));
  TILERY_WGMMA(32, 16, 17, 18, 19, 20, TILERY_D16(0));
  TILERY_WGMMA(64, 32, 33, 34, 35, 36, TILERY_D32(0));
  TILERY_WGMMA(96, 48, 49, 50, 51, 52, TILERY_D32(0), TILERY_D16(32));
  TILERY_WGMMA(128, 64, 65, 66, 67, 68, TILERY_D64(0));
  TILERY_WGMMA(144, 72, 73, 74, 75, 76, TILERY_D64(0), TILERY_D8(64));
  TILERY_WGMMA(160, 80, 81, 82, 83, 84, TILERY_D64(0), TILERY_D16(64));
  TILERY_WGMMA(192, 96, 97, 98, 99, 100, TILERY_D64(0), TILERY_D32(64));
  TILERY_WGMMA(256, 128, 129, 130, 131, 132, TILERY_D64(0), TILERY_D64(64));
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
