// Merges attention over parts of the keys, always in the order of the parts. A warp has one row.
#pragma once

#include "attention/merge_params.h"
#include "numbers/load.cuh"
#include "numbers/packed.cuh"
#include "parts/softmax.cuh"
#include "ptx/atomic.cuh"
#include "ptx/grid.cuh"

namespace tilery {

/// A lane's columns of one row.
template <DType Type>
class MergedRow {
 public:
  static constexpr int columns = MergedRows::lane_columns;
  using Vector = Packed<Type, columns>;

  TILERY_DEVICE MergedRow(const MergedRows& p, u32 row, int column) : p_(p), column_(column) {
    const auto [token, head] = p.heads.divide(row);
    const auto [origin, query] = p.tokens.divide(token);
    origin_ = static_cast<int>(origin);
    head_ = static_cast<int>(head);
    query_ = static_cast<int>(query);
  }

  [[nodiscard]] TILERY_DEVICE char* in(const HeadTensor& tensor) const { return tensor.at(origin_, head_, query_); }

  /// A part whose weight is `sum` times e to the `top`. If that is 0, its values may be anything.
  template <class Values>
  TILERY_DEVICE void add(float top, float sum, const Values& values) {
    if (top == minus_infinity() || sum == 0) return;
    const float most = ptx::max(top_, top);
    const auto share = [&](float x) { return x == most ? 1 : ptx::approximate_exp2((x - most) * log2_e); };
    const float kept = share(top_);
    const float weight = share(top) * sum;
    top_ = most;
    sum_ = ptx::fma(sum_, kept, weight);
#pragma unroll
    for (int i = 0; i < columns; ++i) sums_[i] = ptx::fma(values[i], weight, sums_[i] * kept);
  }

  [[nodiscard]] TILERY_DEVICE Vector load(const HeadTensor& tensor) const {
    const char* const first = in(tensor) + column_ * tensor.column_stride_bytes;
    Vector vector{};
    if (p_.whole_vectors) {
      vector.load_if(column_ < p_.result.columns, first);
      return vector;
    }
#pragma unroll
    for (int i = 0; i < columns; ++i) {
      const u32 bits = ptx::load_if<bytes>(column_ + i < p_.result.columns, first + i * tensor.column_stride_bytes);
      vector.words[i * bytes / 4] |= bits << i * bytes % 4 * 8;
    }
    return vector;
  }

  /// Those before `end`.
  TILERY_DEVICE void store(int end) const {
    const float factor = sum_ == 0 ? 0 : ptx::approximate_reciprocal(sum_);
    const Vector vector = Vector::round([&](int i) { return sums_[i] * factor; });
    const i64 stride_bytes = p_.result.out.column_stride_bytes;
    char* const first = in(p_.result.out) + column_ * stride_bytes;
    if (p_.whole_vectors) {
      if (column_ < end) vector.store(first);
      return;
    }
#pragma unroll
    for (int i = 0; i < columns; ++i)
      ptx::store_if<bytes>(column_ + i < end, first + i * stride_bytes,
                           vector.words[i * bytes / 4] >> i * bytes % 4 * 8);
  }

  TILERY_DEVICE void store_lse() const {
    const float lse = ptx::fma(ptx::approximate_log2(sum_), 1 / log2_e, top_);
    ptx::store_if<4>(column_ == 0 && p_.result.lse.data != nullptr, in(p_.result.lse), ptx::bits_of(lse));
  }

  [[nodiscard]] TILERY_DEVICE int head() const { return head_; }

 private:
  static constexpr int bytes = size_bytes(Type);

  const MergedRows& p_;
  int column_;
  int origin_;
  int head_;
  int query_;
  float top_ = minus_infinity();
  float sum_ = 0;
  float sums_[columns]{};
};

/// For a whole warp: one piece of the columns of a tile of one row.
template <DType Type>
TILERY_DEVICE void merge_piece(const MergePartsParams& p, u32 number, const PartRows& cut) {
  constexpr int at_once = 16;  // Parts whose loads are in flight together.
  const ResultParams& result = p.rows.result;
  const int tile_v = p.parts.row_floats - PartParams::weight_floats;
  const auto [tile, piece] = p.pieces.divide(number);
  const auto [row, v_tile] = p.v_tiles.divide(tile);
  const auto first_column = static_cast<int>(v_tile) * tile_v;
  const auto column = static_cast<int>(piece * MergedRows::warp_columns + ptx::lane_index() * MergedRows::lane_columns);
  MergedRow<Type> merged{p.rows, row, first_column + column};
  TILERY_ROLLED
  for (int first = 0; first < cut.parts; first += at_once) {
    const auto start = [&](int part) { return p.parts.rows + i64{cut.of_part(first + part)} * p.parts.row_floats; };
    const auto mine = static_cast<int>(ptx::lane_index());
    Packed<fp32, 2> weight;
    weight.load_if(mine < at_once && first + mine < cut.parts, reinterpret_cast<const char*>(start(mine) + tile_v));
    float values[at_once][MergedRows::lane_columns]{};
#pragma unroll
    for (int i = 0; i < at_once; ++i)
      ptx::replace_if(first + i < cut.parts && column < tile_v, values[i], start(i) + column);
#pragma unroll
    for (int i = 0; i < at_once && first + i < cut.parts; ++i)
      merged.add(ptx::from_lane(weight[0], i), ptx::from_lane(weight[1], i), values[i]);
  }
  if (result.sinks.data != nullptr) {
    const float zeros[MergedRows::lane_columns]{};
    merged.add(load_float(result.sinks.data + merged.head() * result.sinks.stride_bytes, result.sink_type), 1, zeros);
  }
  merged.store(smaller(first_column + tile_v, result.columns));
  merged.store_lse();
}

/// Finishes the rows that attention cut. Most may not have been, so each lane looks at another.
template <DType Type>
TILERY_DEVICE void merge_parts(const MergePartsParams& p) {
  ptx::allow_next_grid();
  ptx::wait_for_earlier_grids();
  const u32 all = p.rows.count * p.v_tiles.divisor() * p.pieces.divisor();
  const auto* const cuts = reinterpret_cast<const PartRows*>(p.parts.cuts.data);
  TILERY_ROLLED
  for (u32 first = ptx::cta_index() * MergedRows::warps + ptx::warp_index(); first < all;
       first += warp_threads * p.warps) {
    const u32 mine = first + ptx::lane_index() * p.warps;
    const PartRows cut = mine < all ? cuts[p.pieces.divide(mine).quotient] : PartRows{};
    TILERY_ROLLED
    for (u32 left = ptx::lanes_where(cut.parts > 1); left != 0; left &= left - 1) {
      const u32 lane = ptx::count_ones(~left & (left - 1));
      const auto its = [&](int value) { return static_cast<int>(ptx::from_lane(static_cast<u32>(value), lane)); };
      merge_piece<Type>(p, first + lane * p.warps, {its(cut.parts), its(cut.first), its(cut.second), its(cut.step)});
    }
  }
}

/// A warp reads a row's log-sum-exps before it writes, so the result may replace a part.
template <DType Type>
TILERY_DEVICE void merge_pair(const MergePairParams& p) {
  ptx::allow_next_grid();
  ptx::wait_for_earlier_grids();
  const u32 row = ptx::cta_index() * MergedRows::warps + ptx::warp_index();
  if (row >= p.rows.count) return;
  const MergedRow<Type> whole{p.rows, row, 0};
  const float lses[] = {load_float(whole.in(p.lses[0]), fp32), load_float(whole.in(p.lses[1]), fp32)};
  TILERY_ROLLED
  for (int first = 0; first < larger(p.rows.result.columns, 1); first += MergedRows::warp_columns) {
    MergedRow<Type> merged{p.rows, row, first + static_cast<int>(ptx::lane_index()) * MergedRows::lane_columns};
    const Packed<Type, MergedRows::lane_columns> parts[] = {merged.load(p.outs[0]), merged.load(p.outs[1])};
    merged.add(lses[0], 1, parts[0]);
    merged.add(lses[1], 1, parts[1]);
    ptx::sync_warp();
    merged.store(p.rows.result.columns);
    merged.store_lse();
  }
}

}  // namespace tilery
