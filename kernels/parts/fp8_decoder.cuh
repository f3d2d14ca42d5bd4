#pragma once

#include "numbers/packed.cuh"
#include "parts/operands.h"
#include "parts/weight_form.h"
#include "ptx/pairs.cuh"
#include "ptx/thread.cuh"

namespace tilery {

/// A thread's share of a record of int4, in registers, and the e4m3 fragments that it stands for: code - zero, exactly.
/// The record has one block, whose scales are left to the caller.
template <WeightForm W>
class Fp8Decoder {
 public:
  static constexpr int fragments = 4;

  /// What the products of the fragments are to be multiplied by.
  struct Factors {
    float rows[2];
    [[nodiscard]] TILERY_DEVICE Quad of(int /*index*/) const { return {rows[0], rows[0], rows[1], rows[1]}; }
  };

  /// A byte of a record holds one K of both rows. Records are laid out for 16-bit fragments, so the four neighbours
  /// along K that a thread needs here are in the words of two threads.
  template <int FirstHalf, int EndHalf>
  TILERY_DEVICE void fetch(const char* record, u32 thread) {
    const char* const first = record + (thread / 4 * 4 + thread % 2 * 2) * W.vector_bytes;
    const u32 selector = thread % 4 < 2 ? 0x6420 : 0x7531;
#pragma unroll
    for (int half = FirstHalf; half < EndHalf; ++half) {
      Packed<DType::uint8, 2 * W.vector_bytes> both;
      both.load_if(true, first + half * warpgroup_threads * W.vector_bytes);
#pragma unroll
      for (int i = 0; i < 4; ++i) codes_[4 * half + i] = ptx::pick_bytes(both.words[i], both.words[4 + i], selector);
    }
    if constexpr (W.zeros && FirstHalf == 0 && EndHalf > 0)
      zeros_.load_if(true, record + W.zeros_offset_bytes() + thread / 4 * zeros_.bytes);
  }

  /// Words 0 and 2 of a fragment lie in the first row, and 1 and 3 in the second.
  TILERY_DEVICE void decode(u32 (&words)[fragments][4]) const {
#pragma unroll
    for (int i = 0; i < 4 * fragments; ++i) {
      const u32 codes = codes_[i / 2] >> i % 2 * 4 & in_all_bytes(0xf);
      const u32 zero =
          W.zeros ? ptx::pick_bytes(zeros_.words[0], 0, i % 2 * 0x1111) : in_all_bytes(numbers::int4_offset);
      const u32 signs = zero + in_all_bytes(0x7f) - codes;  // Bit 7 is set where the zero is greater.
      words[i / 4][i % 4] = ptx::mask_and_merge(signs, in_all_bytes(0x80), ptx::byte_distances(codes, zero));
    }
  }

  TILERY_DEVICE static Factors factors(const char* record, u32 thread) {
    Packed<W.scale, 2> scales;
    scales.load_if(true, record + W.scales_offset_bytes() + thread / 4 * scales.bytes);
    return {scales[0] * steps_in_one, scales[1] * steps_in_one};
  }

 private:
  static_assert(W.decodes_to_fp8());

  static constexpr float steps_in_one = 512;  // The first 16 magnitudes of e4m3 are evenly spaced.

  TILERY_DEVICE static constexpr u32 in_all_bytes(u32 bits) { return bits * 0x01010101; }

  u32 codes_[2 * fragments];
  Packed<DType::uint8, 2> zeros_;
};

}  // namespace tilery
