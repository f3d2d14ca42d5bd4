// The MMA of one warp, from registers: d (16 x 8) += a (16 x K) * b (K x 8). Fragments lie as those of wgmma do.
#pragma once

#include "ptx/mma_operands.cuh"
#include "ptx/narrow.cuh"

namespace tilery::ptx {

inline constexpr int compiler_version = __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__;
/// Hopper and the GPUs with tcgen05 accept mma.sync for FP8, but only by a stand-in of the assembler's, which spills.
inline constexpr bool has_fp8_mma =
    target >= 89 && compiler_version >= 1204 && !is_on_hopper && (__CUDA_ARCH__ < 1000 || __CUDA_ARCH__ >= 1200);

// clang-format off
#define TILERY_MMA_SYNC(kind, shape_and_types)                                                                        \
  asm("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"          \
      : kind(d[0]), kind(d[1]), kind(d[2]), kind(d[3])                                                                \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "n"(a_form.first), "n"(a_form.second),      \
        "n"(b_form.first), "n"(b_form.second))
#define TILERY_MMA_SPARSE(kind, shape_and_types)                                                                      \
  asm("mma.sp::ordered_metadata.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, "                \
      "{%8, %9, %14, %15}, {%0, %1, %2, %3}, %16, %17;"                                                               \
      : kind(d[0]), kind(d[1]), kind(d[2]), kind(d[3])                                                                \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "n"(a_form.first), "n"(a_form.second),      \
        "n"(b_form.first), "n"(b_form.second), "r"(b[2]), "r"(b[3]), "r"(metadata), "n"(Selector))
#define TILERY_FP8_TYPES ".row.col.f32.e%10m%11.e%12m%13.f32"
// clang-format on

/// How many sums an element holds. A word without a sign is two of fp16.
template <class Sum>
inline constexpr int sums_in = 1;
template <>
inline constexpr int sums_in<u32> = 2;

/// Turing's take half of K, and for int8 half of the rows too.
template <DType A, class Sum>
TILERY_DEVICE void turing_mma(Sum* d, const u32* a, u32 b) {
  if constexpr (sums_in<Sum> == 2) {
    asm("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3}, {%4}, {%0, %1};"
        : "+r"(d[0]), "+r"(d[1])
        : "r"(a[0]), "r"(a[1]), "r"(b));
  } else if constexpr (A == fp16) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(b));
  } else {
    static_assert(A == DType::int8);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
          : "+r"(d[2 * i]), "+r"(d[2 * i + 1])
          : "r"(a[i]), "r"(b));
    }
  }
}

/// To nearest even, but for the 13 low bits, which the MMA drops.
TILERY_DEVICE u32 round_to_tf32(u32 bits) {
  return is_nan(float_from_bits(bits)) ? 0x7fffffff : bits + 0xfff + (bits >> 13 & 1);
}

/// K is 32 bytes: four words of `a` and two of `b`. fp32 counts as tf32, and FP8 as fp16 if the GPU lacks it.
template <DType A, DType B, class Sum>
TILERY_DEVICE void mma(Sum* d, const u32* a, const u32* b) {
  [[maybe_unused]] constexpr OperandForm a_form = operand_form(A, false);
  [[maybe_unused]] constexpr OperandForm b_form = operand_form(B, false);
  static_assert(target >= (A == fp16 || size_bytes(A) == 1 ? 75 : 80));
  static_assert(sums_in<Sum> == 1 || A == fp16);
  if constexpr (is_fp8(A) && !has_fp8_mma) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {  // The order along K does not matter, as long as both inputs have the same.
      const u32 wide_a[] = {widen_fp8<A>(a[2 * i], 0), widen_fp8<A>(a[2 * i + 1], 0), widen_fp8<A>(a[2 * i], 1),
                            widen_fp8<A>(a[2 * i + 1], 1)};
      const u32 wide_b[] = {widen_fp8<B>(b[i], 0), widen_fp8<B>(b[i], 1)};
      mma<fp16, fp16>(d, wide_a, wide_b);
    }
  } else if constexpr (target < 80) {
    turing_mma<A>(d, a, b[0]);
    turing_mma<A>(d, a + 2, b[1]);
  } else if constexpr (sums_in<Sum> == 2) {
    asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%0, %1};"
        : "+r"(d[0]), "+r"(d[1])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  } else if constexpr (A == fp32) {
    const u32 rounded[] = {round_to_tf32(a[0]), round_to_tf32(a[1]), round_to_tf32(a[2]), round_to_tf32(a[3])};
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
        "%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(rounded[0]), "r"(rounded[1]), "r"(rounded[2]), "r"(rounded[3]), "r"(round_to_tf32(b[0])),
          "r"(round_to_tf32(b[1])));
  } else {
    // NOLINTBEGIN(bugprone-branch-clone): it does not compare the assembly.
    if constexpr (A == bf16) TILERY_MMA_SYNC("+f", "m16n8k16.row.col.f32.bf16.bf16.f32");
    if constexpr (A == fp16) TILERY_MMA_SYNC("+f", "m16n8k16.row.col.f32.f16.f16.f32");
    if constexpr (is_fp8(A)) TILERY_MMA_SYNC("+f", "m16n8k32" TILERY_FP8_TYPES);
    if constexpr (A == DType::int8) TILERY_MMA_SYNC("+r", "m16n8k32.row.col.s32.s8.s8.s32");
    // NOLINTEND(bugprone-branch-clone)
  }
}

/// Of each two lanes, the first gets the low halves of both their words, and the second the high halves.
TILERY_DEVICE u32 trade_halves(u32 word) {
  return pick_bytes(word, exchange(word, 1), lane_index() % 2 == 0 ? 0x5410 : 0x3276);
}

/// The even nibbles, and above them the odd ones.
TILERY_DEVICE u32 unzip_nibbles(u32 word) {
  const u32 differences = (word ^ word >> 4) & 0x00f000f0;
  return pick_bytes(word ^ differences ^ differences << 4, 0, 0x3120);
}

/// K is 64 bytes: four words of `b`, and four of `a` with the half that `metadata` names, as for `sparse_wgmma`.
template <DType A, DType B, int Selector, class Sum>
TILERY_DEVICE void sparse_mma(Sum* d, const u32* a, const u32* b, u32 metadata) {
  static_assert(target >= (is_fp8(A) ? 89 : 80));
  static_assert(
      compiler_version >= 1205 || sizeof(Sum) == 0,
      "Sparse inputs need NVRTC 12.5 or later in the portable kernel. Install it, and name it by TILERY_NVRTC.");
  [[maybe_unused]] constexpr OperandForm a_form = operand_form(A, false);
  [[maybe_unused]] constexpr OperandForm b_form = operand_form(B, false);
  if constexpr (is_fp8(A) && !has_fp8_mma) {
    // In fp16, two lanes share each group of four along K. With the even groups before the odd ones, A need not move.
    const u32 wide_metadata = trade_halves(unzip_nibbles(metadata));
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const u32 wide_a[] = {widen_fp8<A>(a[2 * i], 0), widen_fp8<A>(a[2 * i + 1], 0), widen_fp8<A>(a[2 * i], 1),
                            widen_fp8<A>(a[2 * i + 1], 1)};
      const u32 first = trade_halves(b[2 * i]);
      const u32 second = trade_halves(b[2 * i + 1]);
      const u32 wide_b[] = {widen_fp8<B>(first, 0), widen_fp8<B>(second, 0), widen_fp8<B>(first, 1),
                            widen_fp8<B>(second, 1)};
      if (i == 0) sparse_mma<fp16, fp16, 0>(d, wide_a, wide_b, wide_metadata);
      if (i == 1) sparse_mma<fp16, fp16, 1>(d, wide_a, wide_b, wide_metadata);
    }
  } else {
    if constexpr (A == bf16) TILERY_MMA_SPARSE("+f", "m16n8k32.row.col.f32.bf16.bf16.f32");
    if constexpr (A == fp16) TILERY_MMA_SPARSE("+f", "m16n8k32.row.col.f32.f16.f16.f32");
    if constexpr (is_fp8(A)) TILERY_MMA_SPARSE("+f", "m16n8k64" TILERY_FP8_TYPES);
    if constexpr (A == DType::int8) TILERY_MMA_SPARSE("+r", "m16n8k64.row.col.s32.s8.s8.s32");
  }
}

}  // namespace tilery::ptx
