// Hopper's MMA with a 2:4 sparse A.
#pragma once

#include "ptx/wgmma_async.cuh"

namespace tilery::ptx {

/// Describes the kept values of A: rows of 64 bytes, with the 64-byte swizzle.
TILERY_DEVICE u64 kept_values_descriptor(const void* start) {
  constexpr u64 swizzle_128_to_64 = u64{3} << 62;
  return matrix_descriptor(start, 16, 8 * 64) ^ swizzle_128_to_64;
}

// clang-format off
#define TILERY_SPARSE_OF(kind, types, tail, n, count, b_at, places, flag, selector)                                   \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, %" #flag ", 0; "                                                   \
               "wgmma.mma_async.sp.sync.aligned.m64n" #n types " {" TILERY_REGISTERS(count) "}, "                     \
               "%" #count ", %" #b_at ", %" #places ", %" #selector ", add" tail "; }"                                \
               : TILERY_OPERANDS(kind, count)                                                                         \
               : "l"(a), "l"(b), "r"(metadata), "r"(u32{accumulate}), "n"(Selector), "n"(a_form.first),               \
                 "n"(a_form.second), "n"(b_form.first), "n"(b_form.second))
#define TILERY_SPARSE(a1, a2, b1, b2, n, ...)                                                                         \
  if constexpr (N == (n)) {                                                                                           \
    if constexpr (A == bf16) TILERY_SPARSE_OF("+f", "k32.f32.bf16.bf16", ", 1, 1, 0, %" #b1, n, __VA_ARGS__);         \
    if constexpr (A == fp16) TILERY_SPARSE_OF("+f", "k32.f32.f16.f16", ", 1, 1, 0, %" #b1, n, __VA_ARGS__);           \
    if constexpr (is_fp8(A))                                                                                          \
      TILERY_SPARSE_OF("+f", "k64.f32.e%" #a1 "m%" #a2 ".e%" #b1 "m%" #b2, ", 1, 1", n, __VA_ARGS__);                 \
    if constexpr (A == DType::int8) TILERY_SPARSE_OF("+r", "k64.s32.s8.s8", "", n, __VA_ARGS__);                      \
  } else

/// As `wgmma_step`, over 64 bytes of K. `a` holds the half of them that `metadata` names, which is read until a later
/// wait. For 16-bit types, `Selector` says which two lanes of each four hold that; otherwise it is 0.
template <int N, DType A, DType B, bool TransposeB, int Selector, class Sum>
TILERY_DEVICE void sparse_wgmma_strip(Sum* d, u64 a, u32 metadata, u64 b, bool accumulate) {
  constexpr OperandForm a_form = operand_form(A, false);
  constexpr OperandForm b_form = operand_form(B, TransposeB);
  // NOLINTBEGIN(bugprone-branch-clone): it does not compare the assembly.
  TILERY_SPARSE(13, 14, 15, 16, 16, 8, 9, 10, 11, 12)
  TILERY_SPARSE(21, 22, 23, 24, 32, 16, 17, 18, 19, 20)
  TILERY_SPARSE(37, 38, 39, 40, 64, 32, 33, 34, 35, 36)
  TILERY_SPARSE(69, 70, 71, 72, 128, 64, 65, 66, 67, 68)
  TILERY_SPARSE(101, 102, 103, 104, 192, 96, 97, 98, 99, 100)
  TILERY_SPARSE(133, 134, 135, 136, 256, 128, 129, 130, 131, 132)
  static_assert(N < 0, "Add a line for this shape above.");
  // NOLINTEND(bugprone-branch-clone)
}
// clang-format on

/// The same for several strips of 64 rows, whose kept values lie `StripBytes` apart.
template <int N, DType A, DType B, bool TransposeB, int Selector, int StripBytes, int Strips, class Sum>
TILERY_DEVICE void sparse_wgmma(Sum* d, u64 a, const u32 (&metadata)[Strips], u64 b, bool accumulate) {
#pragma unroll
  for (int strip = 0; strip < Strips; ++strip) {
    sparse_wgmma_strip<N, A, B, TransposeB, Selector>(d + strip * N / 2, a + strip * StripBytes / 16, metadata[strip],
                                                      b, accumulate);
  }
}

}  // namespace tilery::ptx
