// How a warp's rows of attention leave its registers. TMA cannot store them, as a tile may begin before its sequence.
#pragma once

#include "attention/sm90_products.cuh"
#include "parts/score_rules.cuh"

namespace tilery {

/// Lets the sink join in, writes the log-sum-exp, and returns what the sums must be multiplied by.
template <class Softmax>
TILERY_DEVICE RowFactors close_rows(const AttentionParams& p, const AttentionTile& tile, int first_row,
                                    const Softmax& softmax) {
  RowFactors factors;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    auto [factor, lse] = softmax.total(i);
    if (p.sinks.data != nullptr) {
      const char* const of_head = p.sinks.data + tile.head * p.sinks.stride_bytes;
      const float sink = to_float(ptx::load_if(true, p.sink_type == fp32, of_head), p.sink_type);
      const float lesser = sink == lse ? 1 : ptx::approximate_exp2(-ptx::abs(sink - lse) * log2_e);
      factor *= (sink > lse ? lesser : 1) * ptx::approximate_reciprocal(1 + lesser);
      lse = ptx::fma(ptx::approximate_log2(1 + lesser), 1 / log2_e, ptx::max(sink, lse));
    }
    factors.of[i] = factor;
    if (p.lse.data == nullptr) continue;
    const int row = first_row + lane_row() + 8 * i;
    ptx::store_if<4>(row >= 0 && tile.column + lane_column() == 0, p.lse.at(tile.q_origin, tile.head, row),
                     ptx::bits_of(lse));
  }
  return factors;
}

/// A panel at a time passes through shared memory, so that a warp writes whole lines.
template <AttentionConfig C>
TILERY_DEVICE void store_vectors(const AttentionParams& p, const AttentionTile& tile, int first_row,
                                 const ValueProduct<C>& sums, const RowFactors& factors, StagingPanel& panel) {
  const u32 line = ptx::lane_index() / 8;
  const u32 byte = ptx::lane_index() % 8 * 16;
  const int row = first_row + static_cast<int>(line);
  const int columns = smaller(p.v_dim - tile.column, C.tile_v) - static_cast<int>(byte / 2);
  char* const first = p.out.at(tile.q_origin, tile.head, row) + 2 * tile.column + byte;
#pragma unroll
  for (int column = 0; column < C.tile_v; column += C.panel_columns) {
#pragma unroll
    for (int piece = 0; piece < smaller(4, (C.tile_v - column) / 16); ++piece) {
      u32 words[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) words[i] = sums.scaled_pair(column / 4 + 4 * piece + i, factors);
      ptx::store_matrices(ptx::shared_address(&panel) + StagingPanel::matrix_line(piece, false), false, words);
    }
    ptx::sync_warp();
#pragma unroll
    for (int down = 0; down < StagingPanel::rows; down += 4) {
      ptx::copy_vector_if(column < columns && row + down >= 0, first + down * p.out.row_stride_bytes + 2 * column,
                          panel.at(line + down, byte));
    }
    ptx::sync_warp();
  }
}

template <AttentionConfig C>
TILERY_DEVICE void store_elements(const AttentionParams& p, const AttentionTile& tile, int first_row,
                                  const ValueProduct<C>& sums, const RowFactors& factors) {
  const int first_column = tile.column + lane_column();
  const i64 stride_bytes = p.out.column_stride_bytes;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int row = first_row + lane_row() + 8 * i;
    const int columns = row < 0 ? 0 : p.v_dim - first_column;
    char* to = p.out.at(tile.q_origin, tile.head, row) + first_column * stride_bytes;
#pragma unroll
    for (int column = 0; column < C.tile_v; column += 8, to += 8 * stride_bytes) {
      const u32 pair = sums.scaled_pair(column / 4 + i, factors);
      ptx::store_if<2>(column < columns, to, pair);
      ptx::store_if<2>(column + 1 < columns, to + stride_bytes, pair >> 16);
    }
  }
}

}  // namespace tilery
