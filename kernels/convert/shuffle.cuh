#pragma once

#include "convert/shuffle.h"
#include "numbers/packed.cuh"

namespace tilery {

/// `shuffle_codes` at memory speed, for a whole step of dense rows. A thread reads all of its two rows, and keeps the
/// quarter that its fragments hold.
template <DType Given>
TILERY_DEVICE void shuffle_vectors(const RecordPlace& place) {
  using Vector = Packed<DType::uint8, WeightForm::vector_bytes>;
  constexpr RecordPairs pairs(Given);
  constexpr int bits = numbers::width_bits(Given);
  constexpr int word_codes = 32 / bits;
  constexpr int vector_codes = 4 * word_codes;
  const int quarter = place.thread % 4;

  TILERY_ROLLED
  for (int first = 0; first < pairs.per_thread; first += 4 * pairs.per_word) {
    Vector given[2][2];  // By row, then along K.
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row =
          smaller(place.down * WeightForm::rows + pairs.row(place.thread / 4, i / 2), place.p.given.rows - 1);
      const int column = place.across * WeightForm::step_k + pairs.k(0, first) + i % 2 * vector_codes;
      given[i / 2][i % 2] = place.given.codes.at<Vector>(row, column / (8 / bits));
    }
    Vector made{};
#pragma unroll
    for (int i = 0; i < 4 * pairs.per_word; ++i) {
      const int k = pairs.k(0, i);  // Where the eight codes begin, of which the thread's pair is a quarter.
      const u32* const words = given[i % 2][k / vector_codes].words + k % vector_codes / word_codes;
      const u32 both = (bits == 8 && quarter >= 2 ? words[bits / 8] : words[0]) >> quarter * 2 * bits % 32;
      constexpr u32 mask = (1U << bits) - 1;
      const u32 codes = stored_code(Given, both & mask) | stored_code(Given, both >> bits & mask) << 16;
      made.words[i / pairs.per_word] |= pair_in_word(stored_element(Given), codes, i % pairs.per_word);
    }
    made.store(reinterpret_cast<char*>(&pairs.word(place.made.address(place.down, place.across), place.thread, first)));
  }
}

template <DType Given>
TILERY_DEVICE void shuffle(const RecordPlace& place) {
  const GivenMatrices& given = place.p.given;
  if (given.in_vectors && !place.order.exists() && place.across < given.k / WeightForm::step_k) {
    shuffle_vectors<Given>(place);
  } else {
    shuffle_codes(place, Given);
  }
  shuffle_blocks(place, Given);
}

}  // namespace tilery
