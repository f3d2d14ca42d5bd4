// One warpgroup's two products, and the stages that they read.
#pragma once

#include "attention/sm90_shared.cuh"
#include "parts/operand_tile.cuh"
#include "parts/softmax.cuh"

namespace tilery {

/// Scores = Q K^T.
template <AttentionConfig C>
class ScoreProduct {
 public:
  using Shared = AttentionShared<C>;

  TILERY_DEVICE ScoreProduct(Shared& shared, u32 group)
      : q_ring_(shared.q_ring),
        k_ring_(shared.k_ring),
        q_(shared.q[0].descriptor(true), sizeof shared.q[0]),
        k_(shared.k[0].descriptor(true), sizeof shared.k[0]) {
    q_ring_.skip(group);
  }

  TILERY_DEVICE void take_queries() {
    q_slot_ = q_ring_.wait_full();
    q_ring_.skip(C.groups - 1);
  }

  TILERY_DEVICE void release_queries(bool valid = true) { q_ring_.release_privately(q_slot_, valid); }

  TILERY_DEVICE void wait_for_keys() { stage_ = k_ring_.wait_full(); }

  /// The last piece of K is left to commit.
  TILERY_DEVICE void start() {
    constexpr int piece_steps = C.k_panels() * C.panel_columns / C.mma_k;
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < C.dim / C.mma_k; ++step) {
      if (step > 0 && step % piece_steps == 0) {
        ptx::wgmma_commit();
        if (step > piece_steps) {
          ptx::wgmma_wait<1>();
          k_ring_.release_privately(previous_);
        }
        previous_ = stage_;
        wait_for_keys();
        ptx::wgmma_fence();
      }
      ptx::wgmma_step<C.tile_keys, C.input>(values, q_.at(q_slot_, 0, Shared::Q::along_head(step)),
                                            k_.at(stage_, 0, Shared::K::along_head(step % piece_steps)), step > 0);
    }
  }

  /// After a wait that covers it.
  TILERY_DEVICE void finish() {
    ptx::pin(values);
    if constexpr (C.k_pieces > 1) k_ring_.release_privately(previous_);
    k_ring_.release_privately(stage_);
  }

  TILERY_DEVICE void pass_over() {
    TILERY_ROLLED
    for (int piece = 0; piece < C.k_pieces; ++piece) k_ring_.release_privately(k_ring_.wait_full());
  }

  float values[C.tile_keys / 2]{};

 private:
  Ring<Shared::q_slots> q_ring_;
  Ring<C.k_stages> k_ring_;
  StageDescriptor q_;
  StageDescriptor k_;
  u32 q_slot_ = 0;
  u32 stage_ = 0;
  u32 previous_ = 0;
};

/// Sums += weights V.
template <AttentionConfig C>
class ValueProduct {
 public:
  using Shared = AttentionShared<C>;

  TILERY_DEVICE explicit ValueProduct(Shared& shared)
      : ring_(shared.v_ring), v_(shared.v[0].descriptor(false), sizeof shared.v[0]) {}

  TILERY_DEVICE void set_weights(const float (&weights)[C.tile_keys / 2]) {
#pragma unroll
    for (int i = 0; i < C.tile_keys / 4; ++i)
      weights_[i / 4][i % 4] = ptx::pack<C.input>(weights[2 * i], weights[2 * i + 1]);
    ptx::pin(weights_);
  }

  TILERY_DEVICE void wait_for_values() { stage_ = ring_.wait_full(); }

  /// It is left to commit.
  TILERY_DEVICE void start() {
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      ptx::wgmma_from_registers<C.tile_v, C.input, C.input, /*TransposeB=*/true>(
          sums_, weights_[step], v_.at(stage_, 0, Shared::V::along_tokens(step)), accumulates_ || step > 0);
    }
    accumulates_ = true;
  }

  /// After a wait that covers it.
  TILERY_DEVICE void finish() {
    ptx::pin(sums_);
    ring_.release_privately(stage_);
  }

  TILERY_DEVICE void pass_over() { ring_.release_privately(ring_.wait_full()); }

  TILERY_DEVICE void rescale(const RowFactors& factors) {
    ptx::pin(sums_);
#pragma unroll
    for (int i = 0; i < registers; ++i) {
      if constexpr (C.half_sums) {
        sums_[i] = scaled_pair(i, factors);
      } else {
        sums_[i] *= factors.of[row_of(i)];
      }
    }
  }

  /// Two neighbours of row `index % 2`, rounded.
  [[nodiscard]] TILERY_DEVICE u32 scaled_pair(int index, const RowFactors& factors) const {
    const float factor = factors.of[index % 2];
    if constexpr (C.half_sums) {
      return ptx::pack<fp16>(ptx::widen_fp16(static_cast<u16>(sums_[index])) * factor,
                             ptx::widen_fp16(static_cast<u16>(sums_[index] >> 16)) * factor);
    } else {
      return ptx::pack<C.input>(sums_[2 * index] * factor, sums_[2 * index + 1] * factor);
    }
  }

  /// The next MMA overwrites the sums, which saves clearing them.
  TILERY_DEVICE void begin_tile() { accumulates_ = false; }

 private:
  static constexpr int steps = C.tile_keys / C.mma_k;
  static constexpr int registers = C.tile_v / (C.half_sums ? 4 : 2);

  Ring<C.v_stages> ring_;
  StageDescriptor v_;
  u32 stage_ = 0;
  bool accumulates_ = false;
  u32 weights_[steps][4]{};
  Either<C.half_sums, u32, float> sums_[registers]{};
};

}  // namespace tilery
