// Volta's MMA. A warp makes four products of 8 x 8 x 4, which lie two by two over a block of 16 x 16. With its lanes
// renumbered as in thread.cuh, the sums are where two MMAs of 16 x 8 would leave them. The fragments are not: a lane
// holds 16 bytes of K of a whole row of A and of a whole column of B, or if they are transposed, four of those at two
// k.
#pragma once

#include "ptx/memory.cuh"
#include "ptx/narrow.cuh"

namespace tilery::ptx::volta {

/// This lane's, in the block.
TILERY_DEVICE u32 row() { return lane_index() / 4 + lane_index() % 2 * 8; }
TILERY_DEVICE u32 column() { return hardware_lane_index() % 8 + hardware_lane_index() / 16 * 8; }

/// Of a transposed input it has this k and the fourth after it. Its rows of A are two neighbours and the two that lie 8
/// further on, and its columns of B are four neighbours.
TILERY_DEVICE u32 first_k() { return hardware_lane_index() % 4; }
TILERY_DEVICE u32 first_row() { return hardware_lane_index() / 8 * 2; }
TILERY_DEVICE u32 first_column() { return column() / 4 * 4; }

/// From a tile with the 128-byte swizzle.
template <bool Transposed, bool IsA>
TILERY_DEVICE void load_fragment(u32 address, u32* words) {
#pragma unroll
  for (u32 i = 0; Transposed && i < 2; ++i) {
    const u32 line = (address ^ i * 4 * 16) + i * 4 * 128;
    load_shared<IsA ? 1 : 2>(line, words + 2 * i);
    if constexpr (IsA) load_shared<1>(line ^ 16, words + 2 * i + 1);
  }
  if constexpr (!Transposed) load_shared<4>(address, words);
}

/// A fragment of A from two words of a newer GPU's, where each lane of a quad has a quarter of both its rows.
TILERY_DEVICE void gather_row(const u32* quarters, u32* words) {
  const bool odd = lane_index() % 2 == 1;
  const bool high = lane_index() % 4 >= 2;
  const u32 received = exchange(odd ? quarters[0] : quarters[1], 1);
  const u32 half[] = {odd ? received : quarters[0], odd ? quarters[1] : received};
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const u32 other = exchange(half[i], 2);
    words[i] = high ? other : half[i];
    words[2 + i] = high ? half[i] : other;
  }
}

template <bool TransposeA, bool TransposeB>
TILERY_DEVICE void mma_over_4(float* d, const u32* a, const u32* b) {
#define TILERY_M8N8K4(layouts)                                                                                     \
  asm("mma.sync.aligned.m8n8k4." layouts                                                                           \
      ".f32.f16.f16.f32 {%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9}, {%10, %11}, {%0, %1, %2, %3, %4, %5, %6, %7};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7])             \
      : "r"(a[0]), "r"(a[1]), "r"(b[0]), "r"(b[1]))
  if constexpr (!TransposeA && !TransposeB) TILERY_M8N8K4("row.col");
  if constexpr (!TransposeA && TransposeB) TILERY_M8N8K4("row.row");
  if constexpr (TransposeA && !TransposeB) TILERY_M8N8K4("col.col");
  if constexpr (TransposeA && TransposeB) TILERY_M8N8K4("col.row");
#undef TILERY_M8N8K4
}

/// d (16 x 16) += a * b, over 16 bytes of K. FP8 counts as fp16.
template <DType A, DType B, bool TransposeA, bool TransposeB>
TILERY_DEVICE void mma(float* d, const u32* a, const u32* b) {
  if constexpr (is_fp8(A)) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const u32 wide_a[] = {widen_fp8<A>(a[i], 0), widen_fp8<A>(a[i], 1)};
      const u32 wide_b[] = {widen_fp8<B>(b[i], 0), widen_fp8<B>(b[i], 1)};
      mma_over_4<false, false>(d, wide_a, wide_b);
    }
  } else {
    static_assert(A == fp16 && B == fp16);
    mma_over_4<TransposeA, TransposeB>(d, a, b);
    mma_over_4<TransposeA, TransposeB>(d, a + 2, b + 2);
  }
}

}  // namespace tilery::ptx::volta
