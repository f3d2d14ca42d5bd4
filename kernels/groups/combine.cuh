// Adds up what a token's experts made of it, in the order of its choices, so the bits never vary.
#pragma once

#include "groups/params.h"
#include "numbers/load.cuh"
#include "numbers/packed.cuh"
#include "ptx/grid.cuh"
#include "schedule/digits.h"

namespace tilery {

template <DType Type>
TILERY_DEVICE void combine(const CombineParams& p) {
  constexpr int in_flight = 8;
  using Piece = Packed<Type, CombineParams::width>;
  ptx::allow_next_grid();
  ptx::wait_for_earlier_grids();
  u64 token = u64{ptx::cta_index()} * p.threads + ptx::thread_index();
  if (token >= p.all_pieces) return;
  const u32 column = take_digit(token, p.pieces) * p.width;
  const char* const weights = p.weights.data + static_cast<i64>(token) * p.weights.token_stride_bytes;

  float sums[CombineParams::width] = {};
  TILERY_ROLLED
  for (u32 first = 0; first < p.top_k; first += in_flight) {
    u32 rows[in_flight];
    u32 bits[in_flight];
    Piece pieces[in_flight];
#pragma unroll
    for (int i = 0; i < in_flight; ++i)
      rows[i] = ptx::load_or(no_row, first + i < p.top_k ? 4 : 0, p.rows + token * p.top_k + first + i);
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      const bool chosen = rows[i] != no_row;
      bits[i] = ptx::load_if(chosen, p.weights.type == fp32, weights + (first + i) * p.weights.choice_stride_bytes);
      pieces[i].load_if(chosen, p.results + rows[i] * p.result_stride_bytes + column * sizeof(u16));
    }
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
#pragma unroll
      for (int j = 0; j < p.width; ++j) sums[j] = ptx::fma(to_float(bits[i], p.weights.type), pieces[i][j], sums[j]);
    }
  }

  const Piece rounded = Piece::round([&](int j) { return sums[j]; });
  char* const to = p.out.data + static_cast<i64>(token) * p.out.row_stride_bytes + column * p.out.column_stride_bytes;
  if (p.out_in_pieces) return rounded.store(to);
#pragma unroll
  for (int j = 0; j < p.width; ++j)
    ptx::store_if<2>(j < p.hidden - static_cast<int>(column), to + j * p.out.column_stride_bytes,
                     rounded.words[j / 2] >> j % 2 * 16);
}

}  // namespace tilery
