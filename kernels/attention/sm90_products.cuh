// One warpgroup's two products, and the stages that they read.
#pragma once

#include "attention/sm90_shared.cuh"
#include "attention/sums.cuh"
#include "parts/operand_tile.cuh"

namespace tilery {

/// Scores = Q K^T.
template <AttentionConfig C>
class ScoreProduct {
 public:
  using Shared = AttentionShared<C>;

  TILERY_DEVICE ScoreProduct(Shared& shared, u32 row_group)
      : q_ring_(shared.q_ring),
        k_ring_(shared.k_barriers.ring),
        q_(shared.q[0].descriptor(true), sizeof shared.q[0]),
        k_(shared.k[0].descriptor(true), sizeof shared.k[0]) {
    q_ring_.skip(row_group);
  }

  TILERY_DEVICE void take_queries() {
    q_slot_ = q_ring_.wait_full();
    q_ring_.skip(C.row_groups() - 1);
    if constexpr (C.serves) ptx::fence_async_proxy();  // cp.async writes as a thread does.
  }

  TILERY_DEVICE void release_queries(bool valid = true) { q_ring_.release_privately(q_slot_, valid); }

  TILERY_DEVICE void wait_for_keys() {
    stage_ = k_ring_.wait_full();
    if constexpr (C.gathers() && !C.k_form().is_widened()) ptx::fence_async_proxy();
  }

  /// The last piece of K is left to commit.
  TILERY_DEVICE void start() {
    constexpr int step_columns = 2 * C.mma_k / size_bytes(C.input);
    constexpr int piece_steps = C.k_form().columns / step_columns;
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < C.dim / step_columns; ++step) {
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
      ptx::wgmma_step<C.tile_keys, C.input, C.k_form().multiplied>(
          sums(), q_.at(q_slot_, 0, Shared::Q::along_head(step)),
          k_.at(stage_, 0, Shared::K::along_head(step % piece_steps)), step > 0);
    }
  }

  /// After a wait that covers it.
  TILERY_DEVICE void finish() {
    ptx::pin(sums());
    if constexpr (C.k_pieces > 1) k_ring_.release_privately(previous_);
    if constexpr (!C.latent) k_ring_.release_privately(stage_);
#pragma unroll
    for (int i = 0; integers && i < C.tile_keys / 2; ++i) values[i] = static_cast<float>(sums()[i]);
  }

  TILERY_DEVICE void pass_over() {
    TILERY_ROLLED
    for (int piece = 0; piece < C.k_pieces; ++piece) k_ring_.release_privately(k_ring_.wait_full(), !C.latent);
  }

  float values[C.tile_keys / 2]{};

 private:
  static constexpr bool integers = C.input == DType::int8;

  TILERY_DEVICE auto& sums() {
    if constexpr (integers) {
      return integer_sums_;
    } else {
      return values;
    }
  }

  int integer_sums_[integers ? C.tile_keys / 2 : 1]{};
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

  TILERY_DEVICE ValueProduct(Shared& shared, u32 /*v_group*/)
    requires(!C.latent)
      : ring_(shared.v_barriers.ring), v_(shared.v[0].descriptor(false), sizeof shared.v[0]) {}

  /// It reads the stages of K, and releases them.
  TILERY_DEVICE ValueProduct(Shared& shared, u32 v_group)
    requires(C.latent)
      : ring_(shared.k_barriers.ring),
        v_(shared.k[0].descriptor(false, v_group * C.v_form().panels()), sizeof shared.k[0]) {}

  /// What takes the weights from the softmax, once no MMA reads the last ones.
  TILERY_DEVICE auto weight_keeper() {
    return [this](int i, float first, float second) { weights_[i / 4][i % 4] = ptx::pack<type>(first, second); };
  }

  TILERY_DEVICE void wait_for_values() {
    stage_ = ring_.wait_full();
    if constexpr (C.gathers() && !C.has_codes() && !C.latent) ptx::fence_async_proxy();
  }

  /// It is left to commit.
  TILERY_DEVICE void start() {
    ptx::pin(weights_);
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      multiply<0, widest>(step);
      if constexpr (widest < C.tile_v) multiply<widest, C.tile_v - widest>(step);
    }
    accumulates_ = true;
  }

  /// After a wait that covers it.
  TILERY_DEVICE void finish() {
    ptx::pin(sums.values);
    ring_.release_privately(stage_);
  }

  TILERY_DEVICE void pass_over() { ring_.release_privately(ring_.wait_full()); }

  /// The next MMA overwrites the sums, which saves clearing them.
  TILERY_DEVICE void begin_tile() { accumulates_ = false; }

  ValueSums<C> sums;

 private:
  static constexpr DType type = C.v_form().multiplied;
  static constexpr int steps = C.tile_keys / C.mma_k;
  static constexpr int registers = ValueSums<C>::strip_size;
  // ptxas wants one MMA to fit the registers that a thread has at launch, with 30 to spare.
  static constexpr int widest = registers + 30 <= C.registers() ? C.tile_v : C.most_tile_v / 2;

  template <int First, int Columns>
  TILERY_DEVICE void multiply(int step) {
    const u32 bytes = Shared::V::along_tokens(step) + Shared::V::along_head(First / C.mma_k);
    ptx::wgmma_from_registers<Columns, type, type, /*TransposeB=*/true, Columns * registers / C.tile_v>(
        &sums.values[First * registers / C.tile_v], weights_[step], v_.at(stage_, 0, bytes), accumulates_ || step > 0);
  }

  Ring<Shared::v_stages> ring_;
  StageDescriptor v_;
  u32 stage_ = 0;
  bool accumulates_ = false;
  u32 weights_[steps][4]{};
};

}  // namespace tilery
