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

// What moves a descriptor on by 16 along K, and by 64 rows. The swizzle's lines have 128 bytes.
template <bool Transposed>
inline constexpr int next_k = Transposed ? 128 : 2;
inline constexpr int next_strip = 64 * 128 / 16;

// An asm statement has to name each register, so the lists are built up sixteen accumulators at a time.
// clang-format off
#define TILERY_FROM_0 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define TILERY_FROM_16 "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define TILERY_FROM_32 "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define TILERY_FROM_48 "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define TILERY_FROM_64 "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define TILERY_FROM_80 "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define TILERY_FROM_96 "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111"
#define TILERY_FROM_112 "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define TILERY_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define TILERY_NAMES_32 TILERY_FROM_0
#define TILERY_NAMES_64 TILERY_NAMES_32 ", " TILERY_FROM_16
#define TILERY_NAMES_96 TILERY_NAMES_64 ", " TILERY_FROM_32
#define TILERY_NAMES_128 TILERY_NAMES_96 ", " TILERY_FROM_48
#define TILERY_NAMES_160 TILERY_NAMES_128 ", " TILERY_FROM_64
#define TILERY_NAMES_192 TILERY_NAMES_160 ", " TILERY_FROM_80
#define TILERY_NAMES_256 TILERY_NAMES_192 ", " TILERY_FROM_96 ", " TILERY_FROM_112
#define TILERY_SECOND_NAMES_64 TILERY_FROM_32 ", " TILERY_FROM_48
#define TILERY_SECOND_NAMES_96 TILERY_FROM_48 ", " TILERY_FROM_64 ", " TILERY_FROM_80
#define TILERY_SECOND_NAMES_128 TILERY_FROM_64 ", " TILERY_FROM_80 ", " TILERY_FROM_96 ", " TILERY_FROM_112
#define TILERY_D4(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
#define TILERY_D8(i) TILERY_D4(i), TILERY_D4((i) + 4)
#define TILERY_D16(i) TILERY_D8(i), TILERY_D8((i) + 8)
#define TILERY_D32(i) TILERY_D16(i), TILERY_D16((i) + 16)
#define TILERY_D64(i) TILERY_D32(i), TILERY_D32((i) + 32)

#define TILERY_MMA(types, n, names, a, turned) \
  "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." types " {" names "}, " a ", b, add, 1, 1, " turned "; "
#define TILERY_STRIPS_1(types, n, turned) TILERY_MMA(types, n, TILERY_NAMES_##n, "a", turned)
#define TILERY_STRIPS_2(types, n, turned) \
  TILERY_STRIPS_1(types, n, turned) TILERY_MMA(types, n, TILERY_SECOND_NAMES_##n, "a2", turned)
#define TILERY_FOUR_TIMES(step, between) step between step between step between step
#define TILERY_WGMMA_OF(types, strips, n, flag, a_at, b_at, a_turned, b_turned, a_next, b_next, below, ...)             \
  asm volatile("{ .reg .pred add; .reg .b64 a, a2, b; setp.ne.b32 add, %" #flag ", 0; "                                 \
               "mov.b64 a, %" #a_at "; mov.b64 b, %" #b_at "; "                                                         \
               TILERY_FOUR_TIMES("add.s64 a2, a, %" #below "; "                                                         \
                                 TILERY_STRIPS_##strips(types, n, "%" #a_turned ", %" #b_turned),                       \
                                 "add.s64 a, a, %" #a_next "; add.s64 b, b, %" #b_next "; setp.eq.b32 add, 0, 0; ") "}" \
               : __VA_ARGS__                                                                                            \
               : "r"(u32{accumulate}), "l"(a), "l"(b), "n"(int{TransposeA}), "n"(int{TransposeB}),                      \
                 "n"(next_k<TransposeA>), "n"(next_k<TransposeB>), "n"(next_strip))
#define TILERY_WGMMA(strips, n, ...)                                                   \
  if constexpr (Strips == (strips) && N == (n)) {                                      \
    if constexpr (Input == bf16) TILERY_WGMMA_OF("bf16.bf16", strips, n, __VA_ARGS__); \
    if constexpr (Input == fp16) TILERY_WGMMA_OF("f16.f16", strips, n, __VA_ARGS__);   \
  } else

/// d (`Strips` times 64 x N, N / 2 values of each in a thread) = a (as many times 64 x 64) * b (64 x N), plus d itself
/// if `accumulate`. The compiler is slow over each operand of an asm statement, so all these MMAs share one.
/// An operand is transposed if its K axis is not the dense one.
template <int Strips, int N, DType Input, bool TransposeA, bool TransposeB>
TILERY_DEVICE void wgmma(float* d, u64 a, u64 b, bool accumulate) {
  static_assert(Input == bf16 || Input == fp16);
  // NOLINTBEGIN(bugprone-branch-clone): it does not compare the assembly.
  TILERY_WGMMA(1, 16, 8, 9, 10, 11, 12, 13, 14, 15, TILERY_D8(0))
  TILERY_WGMMA(1, 32, 16, 17, 18, 19, 20, 21, 22, 23, TILERY_D16(0))
  TILERY_WGMMA(1, 64, 32, 33, 34, 35, 36, 37, 38, 39, TILERY_D32(0))
  TILERY_WGMMA(1, 96, 48, 49, 50, 51, 52, 53, 54, 55, TILERY_D32(0), TILERY_D16(32))
  TILERY_WGMMA(1, 128, 64, 65, 66, 67, 68, 69, 70, 71, TILERY_D64(0))
  TILERY_WGMMA(1, 160, 80, 81, 82, 83, 84, 85, 86, 87, TILERY_D64(0), TILERY_D16(64))
  TILERY_WGMMA(1, 192, 96, 97, 98, 99, 100, 101, 102, 103, TILERY_D64(0), TILERY_D32(64))
  TILERY_WGMMA(1, 256, 128, 129, 130, 131, 132, 133, 134, 135, TILERY_D64(0), TILERY_D64(64))
  TILERY_WGMMA(2, 64, 64, 65, 66, 67, 68, 69, 70, 71, TILERY_D64(0))
  TILERY_WGMMA(2, 96, 96, 97, 98, 99, 100, 101, 102, 103, TILERY_D64(0), TILERY_D32(64))
  TILERY_WGMMA(2, 128, 128, 129, 130, 131, 132, 133, 134, 135, TILERY_D64(0), TILERY_D64(64))
  static_assert(N < 0, "Add a line for this shape above.");
  // NOLINTEND(bugprone-branch-clone)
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
