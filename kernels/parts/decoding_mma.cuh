#pragma once

#include "parts/decoder.cuh"
#include "parts/warpgroup_mma.cuh"

namespace tilery {

/// One warpgroup's product for one tile, if A is narrow: it is decoded in registers, and the MMAs take it from there.
///
/// A step is a few batches of MMAs. One is decoded while the one before it runs, so two hold registers at a time.
template <Sm90Config C>
class DecodingMma {
 public:
  using Sums = Sm90Sums<C>;

  static constexpr int batches = 2 * Sums::strips;

  TILERY_DEVICE DecodingMma(const void* /*stages*/, u32 first_row) : first_record_(first_row / WeightForm::rows) {}

  /// After the last batch of the half before it has started.
  template <class Stage>
  TILERY_DEVICE void fetch(const Stage& stage, int half) {
#pragma unroll
    for (int strip = 0; strip < Sums::strips; ++strip)
      decoders_[strip].fetch(stage.records[first_record_ + strip], half);
  }

  /// The batch before the previous one must have finished.
  template <class Stage>
  TILERY_DEVICE void start(const Stage& stage, int batch, bool accumulate) {
    constexpr int depth = 2 * Strip::fragments / batches;
    const int half = batch * depth / Strip::fragments;
    const int first = batch * depth % Strip::fragments;
    u32 a[depth][Sums::strips][4];
#pragma unroll
    for (int i = 0; i < depth; ++i) {
#pragma unroll
      for (int strip = 0; strip < Sums::strips; ++strip) decoders_[strip].decode(a[i][strip], first + i);
    }
#pragma unroll
    for (int i = 0; i < depth * Sums::strips * 4; ++i) ptx::pin(a[i / 4 / Sums::strips][i / 4 % Sums::strips][i % 4]);
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < depth; ++i) {
      const u64 b = stage.b[half].descriptor(0) + (first + i) * WeightForm::mma_k * size_bytes(C.input) / 16;
#pragma unroll
      for (int strip = 0; strip < Sums::strips; ++strip)
        ptx::wgmma_from_registers<C.tile_n, C.input>(sums_.values + Sums::index(strip, 0), a[i][strip], b,
                                                     accumulate || i > 0);
    }
    ptx::wgmma_commit();
  }

  /// Waits for every batch but the latest.
  TILERY_DEVICE void wait_previous() { ptx::wgmma_wait<1>(); }

  TILERY_DEVICE Sums& finish() {
    wait_for_mma(sums_.values);
    return sums_;
  }

 private:
  using Strip = Decoder<C.weight, C.input>;

  Sums sums_ TILERY_OVERWRITTEN;
  Strip decoders_[Sums::strips];
  u32 first_record_;
};

}  // namespace tilery
