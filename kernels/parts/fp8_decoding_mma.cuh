#pragma once

#include "parts/fp8_decoder.cuh"
#include "parts/operand_tile.cuh"
#include "parts/promoted_sums.cuh"
#include "parts/record_reader.cuh"

namespace tilery {

/// One warpgroup's product for one tile, if A is int4 and B is FP8. The MMAs take A's codes from registers, and each
/// step's product meets its scales as it is promoted.
///
/// The sums and a step's product leave room for only one step's fragments. So a warpgroup decodes while it adds up,
/// which takes other pipes, and meanwhile the tensor cores work for the other. That gap is longer than the other's
/// MMAs, so it pays to decode once for two passes.
template <GemmConfig C>
class Fp8DecodingMma {
 public:
  using Sums = GemmSums<C>;

  template <class Stage>
  TILERY_DEVICE Fp8DecodingMma(const Stage* stages, u32 first_row)
      : b_(stages->b[0].descriptor(0), sizeof(Stage)), reader_(first_row) {
    sums_.clear();
  }

  /// A step's codes, or those of some halves of its K.
  template <int FirstHalf = 0, int EndHalf = 2, class Stage>
  TILERY_DEVICE void fetch(const Stage& stage) {
    decoder_.template fetch<FirstHalf, EndHalf>(stage.records[reader_.record], reader_.thread);
  }

  /// Of the step that has started.
  template <class Stage>
  TILERY_DEVICE void fetch_scales(const Stage& stage) {
    factors_ = Decoder::factors(stage.records[reader_.record], reader_.thread);
  }

  /// The step before must have been promoted.
  TILERY_DEVICE void decode() {
    decoder_.decode(a_);
#pragma unroll
    for (int i = 0; i < Decoder::fragments * 4; ++i) ptx::pin(a_[i / 4][i % 4]);
  }

  TILERY_DEVICE void start(u32 stage, int pass) {
    start_mma_from_registers<C>(sums_.part, a_, b_.at(stage, pass * C.tile_n / C.passes()), /*accumulate=*/false);
  }

  TILERY_DEVICE void wait() { wait_for_mma(sums_.part); }
  TILERY_DEVICE void promote(int pass) { sums_.add(pass, factors_); }
  TILERY_DEVICE Sums& finish() { return sums_.total; }

 private:
  using Decoder = Fp8Decoder<C.weight>;

  PromotedSums<C> sums_;
  Decoder decoder_;
  u32 a_[Decoder::fragments][4];
  typename Decoder::Factors factors_;
  StageDescriptor b_;
  RecordReader<C> reader_;
};

}  // namespace tilery
