// How a strip of attention's rows leaves a warp's registers. TMA cannot store them, as a tile may begin before its
// sequence.
#pragma once

#include "attention/sums.cuh"
#include "numbers/load.cuh"
#include "numbers/packed.cuh"
#include "parts/head_scales.cuh"
#include "parts/warp_rows.cuh"

namespace tilery {

template <AttentionConfig C>
class ResultStore {
 public:
  /// The strip's rows and columns start so far into the tile.
  TILERY_DEVICE ResultStore(const AttentionParams& p, const AttentionTile& tile, int row, int column,
                            const ValueSums<C>& sums, int strip = 0)
      : p_(p),
        tile_(tile),
        rows_(p.order, tile, tile.row + row),
        column_(tile.column + column),
        sums_(sums),
        strip_(strip) {}

  /// `staging` is the warp's own, if the kernel `stages_result`.
  template <class Softmax>
  TILERY_DEVICE void store(const Softmax& softmax, StagingPanel* staging) {
    if constexpr (C.serves) {
      note_cuts();
      if (ptx::uniform(tile_.cut.parts) > 1) return store_part(softmax);
    }
    const RowFactors factors = close_rows(softmax);
    if constexpr (C.whole_vectors && C.stages_result()) {
      store_vectors(factors, *staging);
    } else {
      store_pairs(factors);
    }
  }

 private:
  static constexpr int bytes = size_bytes(C.output);

  /// What the codes of V and of the result ask a row to be multiplied by.
  [[nodiscard]] TILERY_DEVICE float code_factor(int row) const {
    const float factor = C.has_codes() || bytes == 1 ? tile_.result_factor : 1;
    if constexpr (C.serves && bytes == 1)
      return factor * inverse_of(p_.out_scale, tile_.sequence, rows_.head(row), tile_.kv_head);
    return factor;
  }

  /// Lets the sink join in, writes the log-sum-exp, and returns what the sums must be multiplied by.
  template <class Softmax>
  [[nodiscard]] TILERY_DEVICE RowFactors close_rows(const Softmax& softmax) const {
    const ResultParams& result = p_.result;
    RowFactors factors{code_factor(lane_row()), code_factor(lane_row() + 8)};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = lane_row() + 8 * i;
      auto [factor, lse, top, sum] = softmax.total(i);
      if (result.sinks.data != nullptr) {
        const float sink =
            load_float(result.sinks.data + rows_.head(row) * result.sinks.stride_bytes, result.sink_type);
        const float lesser = sink == lse ? 1 : ptx::approximate_exp2(-ptx::abs(sink - lse) * log2_e);
        factor *= (sink > lse ? lesser : 1) * ptx::approximate_reciprocal(1 + lesser);
        lse = ptx::fma(ptx::approximate_log2(1 + lesser), 1 / log2_e, ptx::max(sink, lse));
      }
      factors.of[i] *= factor;
      if (result.lse.data == nullptr) continue;
      ptx::store_if<4>(rows_.has(row) && column_ + lane_column() == 0, rows_.in(result.lse, tile_.q_origin, row),
                       ptx::bits_of(lse));
    }
    return factors;
  }

  /// Tells the merge of each row, whether it is cut or not.
  TILERY_DEVICE void note_cuts() const {
    const auto row = static_cast<int>(ptx::lane_index());
    const PartRows& cut = tile_.cut;
    if (p_.parts.cuts.data != nullptr && tile_.part == 0 && column_ == tile_.column && row < 16 && rows_.has(row)) {
      reinterpret_cast<PartRows*>(rows_.in(p_.parts.cuts, tile_.q_origin, row))[column_ > 0 ? 1 : 0] = {
          cut.parts, cut.first + rows_.in_sequence(row), cut.second + rows_.in_sequence(row), cut.step};
    }
    ptx::sync_warp();
  }

  template <class Softmax>
  TILERY_DEVICE void store_part(const Softmax& softmax) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = lane_row() + 8 * i;
      const auto total = softmax.total(i);
      const float factor = total.factor * code_factor(row);
      float* const start =
          p_.parts.rows + i64{tile_.cut.of_part(tile_.part) + rows_.in_sequence(row)} * p_.parts.row_floats;
      float* const mine = start + (column_ - tile_.column) + lane_column();
      ptx::store_floats_if(rows_.has(row) && mine == start, start + C.v_groups * C.tile_v, total.top, total.sum);
#pragma unroll
      for (int column = 0; column < C.tile_v; column += 8) {
        const auto [first, second] = sums_.pair(strip_, column / 4 + i);
        ptx::store_floats_if(rows_.has(row), mine + column, first * factor, second * factor);
      }
    }
  }

  [[nodiscard]] TILERY_DEVICE u32 rounded_pair(int index, const RowFactors& factors) const {
    const Pair<float> sums = sums_.pair(strip_, index);
    const auto value = [&](int i) { return (i == 0 ? sums.first : sums.second) * factors.of[index % 2]; };
    return Packed<C.output, 2>::round(value).words[0];
  }

  /// A panel at a time passes through shared memory, so that a warp writes whole lines.
  TILERY_DEVICE void store_vectors(const RowFactors& factors, StagingPanel& panel) const {
    constexpr int panel_columns = panel_row_bytes / bytes;
    const HeadTensor& out = p_.result.out;
    const auto line = static_cast<int>(ptx::lane_index() / 8);
    const u32 byte = ptx::lane_index() % 8 * 16;
    const int columns = smaller(p_.result.columns - column_, C.tile_v) - static_cast<int>(byte / bytes);
    char* const first = rows_.in(out, tile_.q_origin, line);
#pragma unroll
    for (int column = 0; column < C.tile_v; column += panel_columns) {
#pragma unroll
      for (int piece = 0; piece < panel_columns / 16; ++piece) {
        // As part of the bound, this would keep NVRTC from unrolling the loop from sm_100 on.
        if (column + 16 * piece >= C.tile_v) continue;
        u32 words[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) words[i] = rounded_pair(column / 4 + 4 * piece + i, factors);
        if constexpr (bytes == 2 && ptx::from_hopper) {
          ptx::store_matrices(ptx::shared_address(&panel) + StagingPanel::matrix_line(piece, false), false, words);
        } else {
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            const u32 in_upper_row = StagingPanel::pair(0, panel_row_bytes, bytes) ^ bytes * (16 * piece + i / 2 * 8);
            char* const to = panel.bytes + in_upper_row + i % 2 * 8 * panel_row_bytes;
            using Word = Either<bytes == 2, u32, u16>;
            *reinterpret_cast<Word*>(to) = static_cast<Word>(words[i]);
          }
        }
      }
      ptx::sync_warp();
#pragma unroll
      for (int down = 0; down < StagingPanel::rows; down += 4) {
        char* const row = C.serves ? rows_.in(out, tile_.q_origin, line + down) : first + down * out.row_stride_bytes;
        ptx::copy_vector_if(column < columns && rows_.has(line + down), row + bytes * column_ + byte + bytes * column,
                            panel.at(line + down, byte));
      }
      ptx::sync_warp();
    }
  }

  /// Straight from the registers, and one element at a time unless rows are dense.
  TILERY_DEVICE void store_pairs(const RowFactors& factors) const {
    const int first_column = column_ + lane_column();
    const i64 stride_bytes = C.whole_vectors ? bytes : p_.result.out.column_stride_bytes;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = lane_row() + 8 * i;
      const int columns = rows_.has(row) ? p_.result.columns - first_column : 0;
      char* to = rows_.in(p_.result.out, tile_.q_origin, row) + first_column * stride_bytes;
#pragma unroll
      for (int column = 0; column < C.tile_v; column += 8, to += 8 * stride_bytes) {
        const u32 pair = rounded_pair(column / 4 + i, factors);
        ptx::store_if<C.whole_vectors ? 2 * bytes : bytes>(column < columns, to, pair);
        if constexpr (!C.whole_vectors)
          ptx::store_if<bytes>(column + 1 < columns, to + stride_bytes, pair >> 8 * bytes);
      }
    }
  }

  const AttentionParams& p_;
  const AttentionTile& tile_;
  WarpRows<C.serves> rows_;
  int column_;
  const ValueSums<C>& sums_;
  int strip_;
};

}  // namespace tilery
