// The functions of wgmma_async.cuh and wgmma_sparse.cuh, for targets without those instructions. They take the same
// tiles and leave the same sums, so all that multiplies is written once. Each warp loads its own fragments, and all is
// done on return.
#pragma once

#include "ptx/memory.cuh"
#include "ptx/mma.cuh"

namespace tilery::ptx {

/// A descriptor is only an address, in units of 16 bytes.
TILERY_DEVICE u64 matrix_descriptor(const void* start, u32 /*leading_bytes*/, u32 /*stride_bytes*/) {
  return shared_address(start) / 16;
}
TILERY_DEVICE u64 kept_values_descriptor(const void* start) { return shared_address(start) / 16; }

/// What this lane names to a load of matrices: a unit of 16 bytes in a line, both counted from the descriptor's.
template <u32 LineBytes = 128>
TILERY_DEVICE u32 swizzled_address(u64 descriptor, u32 line, u32 unit) {
  return (static_cast<u32>(descriptor) + line * (LineBytes / 16) + unit ^ line * LineBytes / 128 % (LineBytes / 16)) *
         16;
}

inline constexpr u32 panel_of_64_bytes = 64 * 128;  // So many lines, or that many columns if it is transposed.

TILERY_DEVICE u32 warp_in_group() { return thread_index() / warp_threads % warpgroup_warps; }

/// What this lane names to load its warp's 16 rows of A, or 16 columns of B, by 32 bytes of K.
template <bool Transposed, u32 LineBytes = 128>
TILERY_DEVICE u32 a_address(u64 a) {
  const u32 lane = lane_index();
  return Transposed ? swizzled_address(a, lane / 16 * 8 + lane % 8, 2 * warp_in_group() + lane / 8 % 2)
                    : swizzled_address<LineBytes>(a, 16 * warp_in_group() + lane % 16, lane / 16);
}

template <bool Transposed>
TILERY_DEVICE u32 b_address(u64 b) {
  const u32 lane = lane_index();
  return Transposed ? swizzled_address(b, lane % 16, lane / 16)
                    : swizzled_address(b, lane / 16 * 8 + lane % 8, lane / 8 % 2);
}

/// These move such an address on from the start of a tile: by 32 bytes of K at a time, and by a multiple of 8 columns.
template <bool Transposed>
TILERY_DEVICE u32 at_quarter(u32 address, u32 quarter) {
  return Transposed ? address + quarter * 16 * 128 : address ^ quarter * 32;
}

template <bool Transposed>
TILERY_DEVICE u32 at_column(u32 address, u32 column) {
  return Transposed ? (address ^ column % 64 * 2) + column / 64 * panel_of_64_bytes : address + column * 128;
}

template <int Count, class Sum>
TILERY_DEVICE void clear_unless(bool accumulate, Sum* d) {
  if (accumulate) return;
  keep_branch();
#pragma unroll
  for (int i = 0; i < Count; ++i) d[i] = 0;
}

/// Over 32 bytes of K. Each fragment of B serves all strips, which begin `StripSums` elements apart in d.
template <int Strips, int N, DType A, DType B, bool TransposeB, int StripSums = N / 2, class Sum>
TILERY_DEVICE void multiply_fragments(Sum* d, const u32 (*a)[4], u32 b) {
#pragma unroll
  for (int column = 0; column < N; column += 16) {
    u32 fragments[4];
    load_matrices<TransposeB>(at_column<TransposeB>(b, column), fragments);
#pragma unroll
    for (int i = 0; i < 2 * Strips; ++i)
      mma<A, B>(d + i / 2 * StripSums + (column + i % 2 * 8) / 2 / sums_in<Sum>, a[i / 2], fragments + i % 2 * 2);
  }
}

template <int Strips, int N, DType A, DType B, bool TransposeA, bool TransposeB, class Sum>
TILERY_DEVICE void wgmma(Sum* d, u64 a, u64 b, bool accumulate) {
  clear_unless<Strips * N / 2>(accumulate, d);
#pragma unroll
  for (int quarter = 0; quarter < 4; ++quarter) {
    u32 fragments[Strips][4];
#pragma unroll
    for (int strip = 0; strip < Strips; ++strip)
      load_matrices<TransposeA>(at_quarter<TransposeA>(a_address<TransposeA>(a), quarter) + strip * panel_of_64_bytes,
                                fragments[strip]);
    multiply_fragments<Strips, N, A, B, TransposeB>(d, fragments,
                                                    at_quarter<TransposeB>(b_address<TransposeB>(b), quarter));
  }
}

template <int N, DType A, DType B, bool TransposeB = false, class Sum>
TILERY_DEVICE void wgmma_from_registers(Sum* d, const u32 (&a)[4], u64 b, bool accumulate) {
  clear_unless<N / 2>(accumulate, d);
  multiply_fragments<1, N, A, B, TransposeB>(d, &a, b_address<TransposeB>(b));
}

template <int N, DType A, DType B, bool TransposeB, int Selector, class Sum>
TILERY_DEVICE void sparse_wgmma(Sum* d, u64 a, u32 metadata, u64 b, bool accumulate) {
  clear_unless<N / 2>(accumulate, d);
  u32 kept[4];
  load_matrices<false>(a_address<false, 64>(a), kept);
  const u32 lane = lane_index();
  const u32 first = TransposeB ? swizzled_address(b, lane, 0) : swizzled_address(b, lane % 8, lane / 8);
#pragma unroll
  for (int column = 0; column < N; column += 8) {
    u32 fragment[4];
    load_matrices<TransposeB>(at_column<TransposeB>(first, column), fragment);
    sparse_mma<A, B, Selector>(d + column / 2, kept, fragment, metadata);
  }
}

TILERY_DEVICE void wgmma_fence() {}
TILERY_DEVICE void wgmma_commit() {}
template <int Pending>
TILERY_DEVICE void wgmma_wait() {}

}  // namespace tilery::ptx
