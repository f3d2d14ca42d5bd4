// What attention's options do to a block of scores. A rule is made for a tile, and then applied to each of its blocks.
#pragma once

#include "numbers/load.cuh"
#include "parts/softmax.cuh"
#include "parts/warp_rows.cuh"

namespace tilery {

/// Hides the keys that are outside the window, or before the sequence.
template <int Keys, bool Packs>
class Band {
 public:
  TILERY_DEVICE Band(const AttentionParams& p, const AttentionTile& tile, const WarpRows<Packs>& rows)
      : order_(p.order),
        rows_(rows),
        shift_(tile.shift),
        first_(position(0)),
        earliest_(static_cast<int>(ptx::uniform(larger(position(15) - order_.left, 0)))) {}

  [[nodiscard]] TILERY_DEVICE bool hides_any(int key) const {
    return (key < earliest_) | (key + Keys - 1 > first_ + order_.right);
  }

  TILERY_DEVICE void operator()(float (&scores)[Keys / 2], int key) const {
    if (!hides_any(key)) return;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int mine = Packs ? position(lane_row() + 8 * row) : first_ + lane_row() + 8 * row;
      const int first = scores_before(larger(mine - order_.left, 0) - key);
      const int end = scores_before(mine + order_.right + 1 - key);
#pragma unroll
      for (int word = 0; word < Keys / 4; word += 32) {
        const u32 shown = ptx::low_bits(larger(end - word, 0)) & ~ptx::low_bits(larger(first - word, 0));
#pragma unroll
        for (int i = word; i < smaller(word + 32, Keys / 4); ++i) {
          float& score = scores[i / 2 * 4 + 2 * row + i % 2];
          score = (shown >> (i - word) & 1) != 0 ? score : minus_infinity();
        }
      }
    }
  }

 private:
  /// In one row of this thread.
  TILERY_DEVICE static int scores_before(int column) {
    const int mine = larger(column - lane_column(), 0);
    return mine / 8 * 2 + smaller(mine % 8, 2);
  }

  [[nodiscard]] TILERY_DEVICE int position(int row) const { return rows_.query(row) + shift_; }

  const AttentionOrder& order_;
  WarpRows<Packs> rows_;
  int shift_;
  int first_;
  int earliest_;  // The first key that all rows see.
};

template <int Keys, bool Packs>
class Alibi {
 public:
  TILERY_DEVICE Alibi(const AttentionParams& p, const AttentionTile& tile, const WarpRows<Packs>& rows) {
#pragma unroll
    for (int i = 0; i < heads; ++i) {
      const char* const slope = p.slopes.at(tile.sequence, rows.head(lane_row() + 8 * i), 0);
      slopes_[i] = ptx::float_from_bits(ptx::load_if<4>(tile.sequence >= 0, slope));
      positions_[i] = rows.query(lane_row() + 8 * i) + tile.shift - lane_column();
    }
  }

  TILERY_DEVICE void operator()(float (&scores)[Keys / 2], int key) const {
#pragma unroll
    for (int i = 0; i < Keys / 2; ++i) {
      const int head = row_of(i) % heads;
      const auto distance = static_cast<float>(positions_[head] - key);
      const auto further = static_cast<float>(8 * (row_of(i) - head) - column_of(i));
      scores[i] = ptx::fma(-slopes_[head], ptx::abs(distance + further), scores[i]);
    }
  }

 private:
  static constexpr int heads = Packs ? 2 : 1;  // Of a thread's rows.

  float slopes_[heads];
  int positions_[heads];
};

template <int Keys, ScoreRules R>
class TensorMask {
 public:
  template <bool Packs>
  TILERY_DEVICE TensorMask(const AttentionParams& p, const AttentionTile& tile, const WarpRows<Packs>& rows)
      : stride_bytes_(R.dense_mask ? bytes : p.mask.column_stride_bytes) {
#pragma unroll
    for (int i = 0; i < 2; ++i)
      rows_[i] = p.mask.at(tile.q_origin, rows.head(lane_row() + 8 * i), larger(rows.query(lane_row() + 8 * i), 0));
  }

  TILERY_DEVICE void fetch(int key) {
    key += lane_column();
#pragma unroll
    for (int i = 0; i < Keys / 2; ++i) {
      const char* const first = rows_[row_of(i)] + key * stride_bytes_;
      bits_[i] = ptx::load_if<bytes>(key >= -column_of(i), first + column_of(i) * stride_bytes_);
    }
  }

  TILERY_DEVICE void operator()(float (&scores)[Keys / 2], int /*key*/) const {
#pragma unroll
    for (int i = 0; i < Keys / 2; ++i) {
      if constexpr (R.mask == MaskKind::boolean) {
        scores[i] = bits_[i] != 0 ? scores[i] : minus_infinity();
      } else {
        const float bias = to_float(bits_[i], R.mask == MaskKind::bf16 ? bf16 : R.mask == MaskKind::fp16 ? fp16 : fp32);
        scores[i] = bias == minus_infinity() ? bias : scores[i] + bias;
      }
    }
  }

 private:
  static constexpr int bytes = R.mask == MaskKind::boolean ? 1 : R.mask == MaskKind::fp32 ? 4 : 2;

  i64 stride_bytes_;
  const char* rows_[2];
  u32 bits_[Keys / 2];
};

struct NoRule {
  template <class Rows>
  TILERY_DEVICE NoRule(const AttentionParams& /*p*/, const AttentionTile& /*tile*/, const Rows& /*rows*/) {}
  TILERY_DEVICE void fetch(int /*key*/) {}
  TILERY_DEVICE void operator()(const float* /*scores*/, int /*key*/) const {}
};

/// All that a kernel has, in their order. The `band` comes last, and is left to the caller.
template <int Keys, ScoreRules R, bool Packs>
class AllRules {
 public:
  TILERY_DEVICE AllRules(const AttentionParams& p, const AttentionTile& tile, const WarpRows<Packs>& rows)
      : band(p, tile, rows), p_(p), alibi_(p, tile, rows), mask_(p, tile, rows) {}

  /// Before the first block: what the products of 8-bit codes are yet to be multiplied by.
  TILERY_DEVICE void set_code_scales(const RowFactors& scales) {
#pragma unroll
    for (int i = 0; i < 2; ++i) scales_.of[i] = (R.caps ? p_.scale_over_softcap : p_.scale) * scales.of[i];
  }

  /// What is left for the softmax to multiply by. It must be positive, or a hidden score would become NaN.
  [[nodiscard]] TILERY_DEVICE RowFactors softmax_scales() const {
    constexpr float tiny = 0x1p-100F;
    return R.scales ? RowFactors{1, 1} : RowFactors{ptx::max(scales_.of[0], tiny), ptx::max(scales_.of[1], tiny)};
  }

  /// While the scores are being computed.
  TILERY_DEVICE void fetch(int key) { mask_.fetch(key); }

  TILERY_DEVICE void operator()(float (&scores)[Keys / 2], int key) const {
#pragma unroll
    for (int i = 0; R.scales && i < Keys / 2; ++i) {
      const float scaled = scores[i] * scales_.of[row_of(i)];
      scores[i] = R.caps ? p_.softcap * ptx::approximate_tanh(scaled) : scaled;
    }
    alibi_(scores, key);
    mask_(scores, key);
  }

  Band<Keys, Packs> band;

 private:
  const AttentionParams& p_;
  RowFactors scales_{};
  Either<R.alibi, Alibi<Keys, Packs>, NoRule> alibi_;
  Either<R.mask != MaskKind::none, TensorMask<Keys, R>, NoRule> mask_;
};

}  // namespace tilery
