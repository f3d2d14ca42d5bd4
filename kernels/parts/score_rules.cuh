// What attention's options do to a block of scores. A rule is made for a tile, and then applied to each of its blocks.
#pragma once

#include "numbers/load.cuh"
#include "parts/attention_params.h"
#include "parts/softmax.cuh"

namespace tilery {

/// Hides the keys that are outside the window, or before the sequence.
template <int Keys>
class Band {
 public:
  /// For a warp's 16 rows.
  TILERY_DEVICE Band(const AttentionOrder& order, int first_position) : order_(order), position_(first_position) {}

  TILERY_DEVICE void operator()(float (&scores)[Keys / 2], int key) const {
    if (key >= larger(position_ + 15 - order_.left, 0) && key + Keys - 1 <= position_ + order_.right) return;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int position = position_ + lane_row() + 8 * row;
      const int first = scores_before(larger(position - order_.left, 0) - key);
      const int end = scores_before(position + order_.right + 1 - key);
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

  const AttentionOrder& order_;
  int position_;
};

template <int Keys>
class Alibi {
 public:
  TILERY_DEVICE Alibi(const AttentionParams& p, const AttentionTile& tile, int first_position)
      : slope_(ptx::float_from_bits(ptx::load_if<4>(tile.sequence >= 0, p.slopes.at(tile.sequence, tile.head, 0)))),
        position_(first_position + lane_row() - lane_column()) {}

  TILERY_DEVICE void operator()(float (&scores)[Keys / 2], int key) const {
    const auto distance = static_cast<float>(position_ - key);
#pragma unroll
    for (int i = 0; i < Keys / 2; ++i)
      scores[i] = ptx::fma(-slope_, ptx::abs(distance + static_cast<float>(8 * row_of(i) - column_of(i))), scores[i]);
  }

 private:
  float slope_;
  int position_;
};

template <int Keys, ScoreRules R>
class TensorMask {
 public:
  TILERY_DEVICE TensorMask(const AttentionParams& p, const AttentionTile& tile, int first_row)
      : stride_bytes_(R.dense_mask ? bytes : p.mask.column_stride_bytes),
        rows_{p.mask.at(tile.q_origin, tile.head, larger(first_row + lane_row(), 0)),
              p.mask.at(tile.q_origin, tile.head, larger(first_row + lane_row() + 8, 0))} {}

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
  TILERY_DEVICE NoRule(const AttentionParams& /*p*/, const AttentionTile& /*tile*/, int /*first*/) {}
  TILERY_DEVICE void fetch(int /*key*/) {}
  TILERY_DEVICE void operator()(const float* /*scores*/, int /*key*/) const {}
};

/// All that a kernel has, in their order.
template <int Keys, ScoreRules R>
class AllRules {
 public:
  TILERY_DEVICE AllRules(const AttentionParams& p, const AttentionTile& tile, int first_row)
      : p_(p),
        alibi_(p, tile, first_row + tile.shift),
        mask_(p, tile, first_row),
        band_(p.order, first_row + tile.shift) {}

  /// While the scores are being computed.
  TILERY_DEVICE void fetch(int key) { mask_.fetch(key); }

  TILERY_DEVICE void operator()(float (&scores)[Keys / 2], int key) const {
#pragma unroll
    for (int i = 0; R.scales && i < Keys / 2; ++i)
      scores[i] = R.caps ? p_.softcap * ptx::approximate_tanh(scores[i] * p_.scale_over_softcap) : scores[i] * p_.scale;
    alibi_(scores, key);
    mask_(scores, key);
    band_(scores, key);
  }

 private:
  const AttentionParams& p_;
  Either<R.alibi, Alibi<Keys>, NoRule> alibi_;
  Either<R.mask != MaskKind::none, TensorMask<Keys, R>, NoRule> mask_;
  Band<Keys> band_;
};

}  // namespace tilery
