// The functions of wgmma_async.cuh and wgmma_sparse.cuh, for targets without those instructions. They take the same
// tiles and leave the same sums, so all that multiplies is written once. Each warp loads its own fragments, and all is
// done on return.
#pragma once

#include "ptx/memory.cuh"
#include "ptx/mma.cuh"
#include "ptx/volta_mma.cuh"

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

/// A fragment is four words in each lane: 16 rows of A, or 16 columns of B, by one piece of K.
inline constexpr int piece_bytes = is_volta ? 16 : 32;
inline constexpr int pieces_per_step = 128 / piece_bytes;
inline constexpr int mma_columns = is_volta ? 16 : 8;

/// What this lane names to load its warp's first fragment.
template <bool Transposed, u32 LineBytes = 128>
TILERY_DEVICE u32 a_address(u64 a) {
  if constexpr (is_volta) {
    return Transposed ? swizzled_address(a, volta::first_k(), 2 * warp_in_group()) + volta::first_row() * 2
                      : swizzled_address(a, 16 * warp_in_group() + volta::row(), 0);
  }
  const u32 lane = lane_index();
  return Transposed ? swizzled_address(a, lane / 16 * 8 + lane % 8, 2 * warp_in_group() + lane / 8 % 2)
                    : swizzled_address<LineBytes>(a, 16 * warp_in_group() + lane % 16, lane / 16);
}

template <bool Transposed>
TILERY_DEVICE u32 b_address(u64 b) {
  if constexpr (is_volta) {
    return Transposed ? swizzled_address(b, volta::first_k(), 0) ^ volta::first_column() * 2
                      : swizzled_address(b, volta::column(), 0);
  }
  const u32 lane = lane_index();
  return Transposed ? swizzled_address(b, lane % 16, lane / 16)
                    : swizzled_address(b, lane / 16 * 8 + lane % 8, lane / 8 % 2);
}

/// These move such an address on from the start of a tile: by pieces, by 32 bytes of K at a time, and by the columns of
/// whole MMAs.
template <bool Transposed>
TILERY_DEVICE u32 at_piece(u32 address, u32 piece) {
  return Transposed ? address + piece * (piece_bytes / 2) * 128 : address ^ piece * piece_bytes;
}

template <bool Transposed>
TILERY_DEVICE u32 at_quarter(u32 address, u32 quarter) {
  return at_piece<Transposed>(address, quarter * (pieces_per_step / 4));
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

template <bool Transposed, bool IsA>
TILERY_DEVICE void load_fragment(u32 address, u32* words) {
  if constexpr (is_volta) {
    volta::load_fragment<Transposed, IsA>(address, words);
  } else {
    load_matrices<Transposed>(address, words);
  }
}

/// 16 rows by `mma_columns`, over one piece. `b` has a word for each four columns.
template <DType A, DType B, bool TransposeA, bool TransposeB, class Sum>
TILERY_DEVICE void multiply_block(Sum* d, const u32* a, const u32* b) {
  if constexpr (is_volta) {
    volta::mma<A, B, TransposeA, TransposeB>(d, a, b);
  } else {
    mma<A, B>(d, a, b);
  }
}

/// Each fragment of B serves all strips, which begin `StripSums` elements apart in d.
template <int Strips, int N, DType A, DType B, bool TransposeA, bool TransposeB, int StripSums, class Sum>
TILERY_DEVICE void multiply_piece(Sum* d, const u32 (*a)[4], u32 b) {
  constexpr int across = 16 / mma_columns;
#pragma unroll
  for (int column = 0; column < N; column += 16) {
    u32 fragment[4];
    load_fragment<TransposeB, false>(at_column<TransposeB>(b, column), fragment);
#pragma unroll
    for (int i = 0; i < across * Strips; ++i) {
      const int first = i % across * mma_columns;
      multiply_block<A, B, TransposeA, TransposeB>(d + i / across * StripSums + (column + first) / 2 / sums_in<Sum>,
                                                   a[i / across], fragment + first / 4);
    }
  }
}

/// The same over 32 bytes of K, with A as wgmma takes it from registers.
template <int Strips, int N, DType A, DType B, bool TransposeB, int StripSums = N / 2, class Sum>
TILERY_DEVICE void multiply_fragments(Sum* d, const u32 (*a)[4], u32 b) {
#pragma unroll
  for (int piece = 0; piece < pieces_per_step / 4; ++piece) {
    u32 rows[Strips][4];
#pragma unroll
    for (int strip = 0; is_volta && strip < Strips; ++strip) volta::gather_row(a[strip] + 2 * piece, rows[strip]);
    multiply_piece<Strips, N, A, B, false, TransposeB, StripSums>(d, is_volta ? rows : a,
                                                                  at_piece<TransposeB>(b, piece));
  }
}

template <int Strips, int N, DType A, DType B, bool TransposeA, bool TransposeB, class Sum>
TILERY_DEVICE void wgmma(Sum* d, u64 a, u64 b, bool accumulate) {
  clear_unless<Strips * N / 2>(accumulate, d);
  constexpr int unrolled = is_volta ? 1 : pieces_per_step;  // Volta widens twice as much FP8, and would spill.
#pragma unroll unrolled
  for (int piece = 0; piece < pieces_per_step; ++piece) {
    u32 fragments[Strips][4];
#pragma unroll
    for (int strip = 0; strip < Strips; ++strip) {
      load_fragment<TransposeA, true>(at_piece<TransposeA>(a_address<TransposeA>(a), piece) + strip * panel_of_64_bytes,
                                      fragments[strip]);
    }
    multiply_piece<Strips, N, A, B, TransposeA, TransposeB, N / 2>(
        d, fragments, at_piece<TransposeB>(b_address<TransposeB>(b), piece));
  }
}

template <int N, DType A, DType B, bool TransposeB = false, class Sum>
TILERY_DEVICE void wgmma_from_registers(Sum* d, const u32 (&a)[4], u64 b, bool accumulate) {
  clear_unless<N / 2>(accumulate, d);
  multiply_fragments<1, N, A, B, TransposeB>(d, &a, b_address<TransposeB>(b));
}

template <int N, DType A, DType B, bool TransposeB, int Selector, int StripBytes, int Strips, class Sum>
TILERY_DEVICE void sparse_wgmma(Sum* d, u64 a, const u32 (&metadata)[Strips], u64 b, bool accumulate) {
  clear_unless<Strips * N / 2>(accumulate, d);
  u32 kept[Strips][4];
#pragma unroll
  for (int strip = 0; strip < Strips; ++strip)
    load_matrices<false>(a_address<false, 64>(a + strip * StripBytes / 16), kept[strip]);
  const u32 lane = lane_index();
  const u32 first = TransposeB ? swizzled_address(b, lane, 0) : swizzled_address(b, lane % 8, lane / 8);
#pragma unroll
  for (int column = 0; column < N; column += 8) {
    if (is_fp8(A) && !has_fp8_mma && column % 16 == 0) sync_warp();  // Or ptxas widens too far ahead, and spills.
    u32 fragment[4];
    load_matrices<TransposeB>(at_column<TransposeB>(first, column), fragment);
#pragma unroll
    for (int strip = 0; strip < Strips; ++strip)
      sparse_mma<A, B, Selector>(d + (strip * N + column) / 2, kept[strip], fragment, metadata[strip]);
  }
}

TILERY_DEVICE void wgmma_fence() {}
TILERY_DEVICE void wgmma_commit() {}
template <int Pending>
TILERY_DEVICE void wgmma_wait() {}

}  // namespace tilery::ptx
