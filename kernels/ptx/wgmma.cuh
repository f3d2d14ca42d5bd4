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

/// Two numbers that go into the text of an MMA. For FP8 they spell the type. Otherwise they say whether the operand is
/// transposed, and what moves its descriptor on by 32 bytes of K. To move it on by 64 rows takes 512.
struct OperandForm {
  int first;
  int second;
};

TILERY_DEVICE constexpr OperandForm operand_form(DType type, bool transposed) {
  if (is_fp8(type)) return type == DType::e4m3 ? OperandForm{4, 3} : OperandForm{5, 2};
  return transposed ? OperandForm{1, 128} : OperandForm{0, 2};
}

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
#define TILERY_D4(kind, i) kind(d[i]), kind(d[(i) + 1]), kind(d[(i) + 2]), kind(d[(i) + 3])
#define TILERY_D8(kind, i) TILERY_D4(kind, i), TILERY_D4(kind, (i) + 4)
#define TILERY_D16(kind, i) TILERY_D8(kind, i), TILERY_D8(kind, (i) + 8)
#define TILERY_D32(kind, i) TILERY_D16(kind, i), TILERY_D16(kind, (i) + 16)
#define TILERY_D48(kind, i) TILERY_D32(kind, i), TILERY_D16(kind, (i) + 32)
#define TILERY_D64(kind, i) TILERY_D32(kind, i), TILERY_D32(kind, (i) + 32)
#define TILERY_D80(kind, i) TILERY_D64(kind, i), TILERY_D16(kind, (i) + 64)
#define TILERY_D96(kind, i) TILERY_D64(kind, i), TILERY_D32(kind, (i) + 64)
#define TILERY_D128(kind, i) TILERY_D64(kind, i), TILERY_D64(kind, (i) + 64)

#define TILERY_MMA(types, n, names, a, tail) \
  "wgmma.mma_async.sync.aligned.m64n" #n types " {" names "}, " a ", b, add" tail "; "
#define TILERY_STRIPS_1(types, n, tail) TILERY_MMA(types, n, TILERY_NAMES_##n, "a", tail)
#define TILERY_STRIPS_2(types, n, tail) \
  TILERY_STRIPS_1(types, n, tail) TILERY_MMA(types, n, TILERY_SECOND_NAMES_##n, "a2", tail)
#define TILERY_FOUR_TIMES(step, between) step between step between step between step
#define TILERY_WGMMA_OF(kind, types, tail, a_next, b_next, strips, n, count, flag, a_at, b_at)                        \
  asm volatile("{ .reg .pred add; .reg .b64 a, a2, b; setp.ne.b32 add, %" #flag ", 0; "                               \
               "mov.b64 a, %" #a_at "; mov.b64 b, %" #b_at "; "                                                       \
               TILERY_FOUR_TIMES("add.s64 a2, a, 512; " TILERY_STRIPS_##strips(types, n, tail),                       \
                                 "add.s64 a, a, " a_next "; add.s64 b, b, " b_next "; setp.eq.b32 add, 0, 0; ") "}"   \
               : TILERY_D##count(kind, 0)                                                                             \
               : "r"(u32{accumulate}), "l"(a), "l"(b), "n"(a_form.first), "n"(b_form.first), "n"(a_form.second),      \
                 "n"(b_form.second))
#define TILERY_WGMMA_16(types, a1, b1, a2, b2, ...) \
  TILERY_WGMMA_OF("+f", "k16.f32." types, ", 1, 1, %" #a1 ", %" #b1, "%" #a2, "%" #b2, __VA_ARGS__)
// After the count of accumulators come the numbers of the seven other operands.
#define TILERY_WGMMA(strips, n, count, flag, a_at, b_at, a1, b1, a2, b2)                                              \
  if constexpr (Strips == (strips) && N == (n)) {                                                                     \
    if constexpr (A == bf16) TILERY_WGMMA_16("bf16.bf16", a1, b1, a2, b2, strips, n, count, flag, a_at, b_at);        \
    if constexpr (A == fp16) TILERY_WGMMA_16("f16.f16", a1, b1, a2, b2, strips, n, count, flag, a_at, b_at);          \
    if constexpr (is_fp8(A))                                                                                          \
      TILERY_WGMMA_OF("+f", "k32.f32.e%" #a1 "m%" #a2 ".e%" #b1 "m%" #b2, ", 1, 1", "2", "2", strips, n, count, flag, \
                      a_at, b_at);                                                                                    \
    if constexpr (A == DType::int8)                                                                                   \
      TILERY_WGMMA_OF("+r", "k32.s32.s8.s8", "", "2", "2", strips, n, count, flag, a_at, b_at);                       \
  } else

/// d (`Strips` times 64 x N, N / 2 values of each in a thread) = a (as many times 64 x K) * b (K x N), plus d itself
/// if `accumulate`. K is 128 bytes. The compiler is slow over each operand of an asm statement, so all these MMAs share
/// one. An operand is transposed if its K axis is not the dense one, which only 16-bit ones may be.
template <int Strips, int N, DType A, DType B, bool TransposeA, bool TransposeB, class Sum>
TILERY_DEVICE void wgmma(Sum* d, u64 a, u64 b, bool accumulate) {
  constexpr OperandForm a_form = operand_form(A, TransposeA);
  constexpr OperandForm b_form = operand_form(B, TransposeB);
  // NOLINTBEGIN(bugprone-branch-clone): it does not compare the assembly.
  TILERY_WGMMA(1, 16, 8, 8, 9, 10, 11, 12, 13, 14)
  TILERY_WGMMA(1, 32, 16, 16, 17, 18, 19, 20, 21, 22)
  TILERY_WGMMA(1, 64, 32, 32, 33, 34, 35, 36, 37, 38)
  TILERY_WGMMA(1, 96, 48, 48, 49, 50, 51, 52, 53, 54)
  TILERY_WGMMA(1, 128, 64, 64, 65, 66, 67, 68, 69, 70)
  TILERY_WGMMA(1, 160, 80, 80, 81, 82, 83, 84, 85, 86)
  TILERY_WGMMA(1, 192, 96, 96, 97, 98, 99, 100, 101, 102)
  TILERY_WGMMA(1, 256, 128, 128, 129, 130, 131, 132, 133, 134)
  TILERY_WGMMA(2, 64, 64, 64, 65, 66, 67, 68, 69, 70)
  TILERY_WGMMA(2, 96, 96, 96, 97, 98, 99, 100, 101, 102)
  TILERY_WGMMA(2, 128, 128, 128, 129, 130, 131, 132, 133, 134)
  static_assert(N < 0, "Add a line for this shape above.");
  // NOLINTEND(bugprone-branch-clone)
}

#define TILERY_MMA_FROM_REGISTERS(types, tail, n, count, a0, a1, a2, a3, b_at, flag)                                  \
  asm volatile("{ .reg .pred add; .reg .b64 b; mov.b64 b, %" #b_at "; setp.ne.b32 add, %" #flag ", 0; "               \
               TILERY_MMA(types, n, TILERY_NAMES_##n, "{%" #a0 ", %" #a1 ", %" #a2 ", %" #a3 "}", ", 1, 1" tail) "}"  \
               : TILERY_D##count("+f", 0)                                                                             \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(u32{accumulate}))
#define TILERY_WGMMA_FROM_REGISTERS(n, ...)                                                                           \
  if constexpr (N == (n)) {                                                                                           \
    if constexpr (B == bf16) TILERY_MMA_FROM_REGISTERS("k16.f32.bf16.bf16", ", 0", n, __VA_ARGS__);                   \
    if constexpr (B == fp16) TILERY_MMA_FROM_REGISTERS("k16.f32.f16.f16", ", 0", n, __VA_ARGS__);                     \
    if constexpr (B == DType::e4m3) TILERY_MMA_FROM_REGISTERS("k32.f32.e4m3.e4m3", "", n, __VA_ARGS__);               \
    if constexpr (B == DType::e5m2) TILERY_MMA_FROM_REGISTERS("k32.f32.e4m3.e5m2", "", n, __VA_ARGS__);               \
  } else

/// The same for one strip and a K of 32 bytes, with b K-major. The MMA reads `a` until a later wait.
template <int N, DType A, DType B>
TILERY_DEVICE void wgmma_from_registers(float* d, const u32 (&a)[4], u64 b, bool accumulate) {
  static_assert(A == (is_fp8(B) ? DType::e4m3 : B));
  // NOLINTBEGIN(bugprone-branch-clone): it does not compare the assembly.
  TILERY_WGMMA_FROM_REGISTERS(16, 8, 8, 9, 10, 11, 12, 13)
  TILERY_WGMMA_FROM_REGISTERS(32, 16, 16, 17, 18, 19, 20, 21)
  TILERY_WGMMA_FROM_REGISTERS(64, 32, 32, 33, 34, 35, 36, 37)
  TILERY_WGMMA_FROM_REGISTERS(128, 64, 64, 65, 66, 67, 68, 69)
  TILERY_WGMMA_FROM_REGISTERS(192, 96, 96, 97, 98, 99, 100, 101)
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
TILERY_DEVICE void pin(int& value) { asm volatile("" : "+r"(value)::"memory"); }
TILERY_DEVICE void pin(u32& value) { asm volatile("" : "+r"(value)::"memory"); }

}  // namespace tilery::ptx
