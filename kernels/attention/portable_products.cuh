// One warp's two products, by mma.sync. Each fragment of K or V serves all of its strips.
#pragma once

#include "attention/portable_ring.cuh"
#include "attention/sums.cuh"
#include "ptx/wgmma.cuh"

namespace tilery {

template <AttentionConfig C>
class WarpProducts {
 public:
  using Shared = PortableAttentionShared<C>;
  using Scores = float[C.strips()][C.tile_keys / 2];

  /// The warp's rows start so far into the tile.
  TILERY_DEVICE WarpProducts(const Shared& shared, u32 row, u32 v_group) {
    const auto descriptor = [](const void* start) { return ptx::matrix_descriptor(start, 0, 0); };
    const u32 lane = ptx::lane_index();
    q_ = ptx::swizzled_address(descriptor(&shared.q), row + lane % 16, lane / 16);
    k_ = ptx::b_address<false>(descriptor(shared.stages));
    const u32 v_panel = C.latent ? v_group * C.v_form().panels() : C.k_form().panels();
    v_ = ptx::b_address<true>(descriptor(shared.stages)) + v_panel * Shared::K::panel_bytes;
  }

  /// Scores = Q K^T.
  TILERY_DEVICE void score(u32 stage, Scores& scores) const {
    constexpr int count = C.tile_keys / 2;
    Either<C.input == DType::int8, int, float> sums[C.strips() * count]{};
    const u32 k = k_ + stage * stage_bytes;
    constexpr int head_steps = C.q_form().stored_bytes() / 32;
    // Where FP8 is widened, the longest heads would spill if they were unrolled whole.
    [[maybe_unused]] constexpr int unrolled = is_fp8(C.input) && C.dim > 512 ? 4 : head_steps;
#pragma unroll unrolled
    for (int step = 0; step < head_steps; ++step) {
      const u32 q = ptx::at_quarter<false>(q_, step % 4) + step / 4 * Shared::Q::panel_bytes;
      u32 queries[C.strips()][4];
#pragma unroll
      for (int strip = 0; strip < C.strips(); ++strip)
        ptx::load_matrices<false>(q + strip * C.strip_rows * panel_row_bytes, queries[strip]);
      ptx::multiply_fragments<C.strips(), C.tile_keys, C.input, C.k_form().multiplied, false>(
          sums, queries, ptx::at_quarter<false>(k, step % 4) + step / 4 * Shared::K::panel_bytes);
    }
#pragma unroll
    for (int i = 0; i < C.strips() * count; ++i) scores[i / count][i % count] = static_cast<float>(sums[i]);
  }

  /// What takes a strip's weights from the softmax.
  TILERY_DEVICE auto weight_keeper(int strip) {
    return [this, strip](int i, float first, float second) {
      weights_[i / 4][strip][i % 4] = ptx::pack<type>(first, second);
    };
  }

  /// Sums += weights V.
  TILERY_DEVICE void add_values(u32 stage, ValueSums<C>& sums) const {
    const u32 v = v_ + stage * stage_bytes;
#pragma unroll
    for (int step = 0; step < steps; ++step) {
#pragma unroll
      for (int column = 0; column < C.tile_v; column += 16) {
        const u32 first = ptx::at_column<true>(v, column % 64) + column / 64 * Shared::K::panel_bytes;
        ptx::multiply_fragments<C.strips(), 16, type, type, true, ValueSums<C>::strip_size>(
            sums.values + column / 4 * sums.pair_size, weights_[step], ptx::at_quarter<true>(first, step));
      }
    }
  }

 private:
  static constexpr DType type = C.v_form().multiplied;
  static constexpr int steps = C.tile_keys / C.mma_k;
  static constexpr u32 stage_bytes = sizeof(typename Shared::Stage);

  u32 q_;  // This lane's addresses, in the first stage.
  u32 k_;
  u32 v_;
  u32 weights_[steps][C.strips()][4];
};

}  // namespace tilery
