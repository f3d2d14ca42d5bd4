// From a narrow matrix as users have it to the records that the GEMM decodes.
#pragma once

#include "convert/interleaved.h"
#include "convert/shuffle_params.h"
#include "numbers/code_pairs.cuh"
#include "numbers/packed.cuh"
#include "ptx/grid.cuh"
#include "ptx/memory.cuh"

namespace tilery {

/// Where a CTA's record lies in the matrices. Rows past the last repeat it.
struct RecordPlace {
  TILERY_DEVICE explicit RecordPlace(const ShuffleParams& params) : p(params) {
    const auto [outer, step] = p.steps.divide(ptx::cta_index());
    const auto [matrix_index, row_group] = p.row_groups.divide(outer);
    matrix = matrix_index;
    first_row = static_cast<int>(row_group) * WeightForm::rows;
    first_k = static_cast<int>(step) * WeightForm::step_k;
    record = address(p.records, row_group, step);
  }

  [[nodiscard]] TILERY_DEVICE char* address(const StridedMatrix& of, u32 row, u32 column) const {
    return of.data + p.batch.offset(matrix, of.batch_stride_bytes) + row * of.row_stride_bytes +
           column * of.column_stride_bytes;
  }

  [[nodiscard]] TILERY_DEVICE int row(int pair, int which) const {
    return smaller(first_row + pair / 8 * 16 + pair % 8 + 8 * which, p.rows - 1);
  }

  const ShuffleParams& p;
  u32 matrix;
  int first_row;
  int first_k;
  char* record;
};

/// For codes of the type `Given`. A thread reads all of its two rows, and keeps the quarter that its fragments hold.
template <DType Given>
class CodeShuffler {
 public:
  TILERY_DEVICE explicit CodeShuffler(const RecordPlace& place) : place_(place), p_(place.p) {}

  TILERY_DEVICE void run() const {
    const u32 thread = ptx::thread_index();
    const int rows[2] = {place_.row(static_cast<int>(thread / 4), 0), place_.row(static_cast<int>(thread / 4), 1)};
    TILERY_ROLLED
    for (int index = 0; index < WeightForm::step_k / (2 * vector_codes); ++index) {
      Vector given[2][2];  // By row, then along K.
#pragma unroll
      for (int i = 0; i < 4; ++i)
        given[i / 2][i % 2] = load(rows[i / 2], place_.first_k + (2 * index + i % 2) * vector_codes);
      Vector made{};
#pragma unroll
      for (int i = 0; i < 4 * pairs_per_word; ++i) {
        const int k = i / 2 * 8;  // Where the eight codes begin, of which the thread's pair is a quarter.
        made.words[i / pairs_per_word] |= CodePairs<stored>::arrange(
            recoded(pair_of(given[i % 2][k / vector_codes], k % vector_codes, thread % 4)), i % pairs_per_word);
      }
      made.store(place_.record + (index * warpgroup_threads + thread) * WeightForm::vector_bytes);
    }
  }

 private:
  using Vector = Packed<DType::uint8, WeightForm::vector_bytes>;

  static constexpr DType stored = stored_element(Given);
  static constexpr int bits = numbers::width_bits(Given);
  static constexpr int word_codes = 32 / bits;
  static constexpr int vector_codes = 4 * word_codes;
  static constexpr int pairs_per_word = word_codes / 2;
  static constexpr u32 code_mask = (1U << bits) - 1;

  /// Past the end of K, codes have the value 0.
  [[nodiscard]] TILERY_DEVICE Vector load(int row, int k) const {
    const bool packs_k = bits == 4 && !p_.packs_rows;
    const char* const line = place_.address(p_.codes, p_.packs_rows ? row / 2 : row, 0);
    Vector vector;
    if (p_.in_vectors && k + vector_codes <= p_.k) {
      vector.load_if(true, line + k / (8 / bits));
      return vector;
    }
#pragma unroll
    for (u32& word : vector.words) {
      word = 0;
      TILERY_ROLLED
      for (int i = 0; i < word_codes; ++i, ++k) {
        const u32 byte = ptx::load_if<1>(k < p_.k, line + (packs_k ? k / 2 : k) * p_.codes.column_stride_bytes);
        const u32 code = byte >> (bits == 4 ? (packs_k ? k : row) % 2 * 4 : 0) & code_mask;
        word |= (Given == DType::int4 && k >= p_.k ? numbers::int4_offset : code) << i * bits;
      }
    }
    return vector;
  }

  /// Pair number `quarter` of the eight codes from `first` on, with a code in each half.
  TILERY_DEVICE static u32 pair_of(const Vector& vector, int first, u32 quarter) {
    const u32 word = vector.words[first / word_codes];
    if constexpr (bits == 8)
      return ptx::pick_bytes(word, vector.words[first / word_codes + 1], 0x1100 + 0x2222 * quarter) &
             in_both_halves(code_mask);
    const u32 byte = word >> 8 * quarter & 0xff;
    return (byte | byte << 12) & in_both_halves(code_mask);
  }

  TILERY_DEVICE static u32 recoded(u32 pair) {
    if constexpr (Given == DType::int8) return pair ^ in_both_halves(0x80);
    if constexpr (stored != DType::e4m3 || Given == stored) return pair;
    return ptx::pick_bytes(
        ptx::pack_fp8<DType::e4m3>(numbers::decode(Given, pair & 0x3f), numbers::decode(Given, pair >> 16 & 0x3f)), 0,
        0x4140);
  }

  const RecordPlace& place_;
  const ShuffleParams& p_;
};

/// Blocks past the end of K repeat the last.
template <DType Given>
TILERY_DEVICE void shuffle_blocks(const RecordPlace& place) {
  const ShuffleParams& p = place.p;
  const WeightForm& form = p.form;
  const int scale_bytes = size_bytes(form.scale);
  const int per_half = form.blocks_per_half();
  TILERY_ROLLED
  for (int i = static_cast<int>(ptx::thread_index()); i < form.rows * form.blocks; i += ShuffleParams::threads) {
    const int row_pair = i / 2 / per_half;
    const int block = row_pair / form.row_pairs * per_half + i / 2 % per_half;
    const u32 down = p.block_rows.divide(place.row(row_pair % form.row_pairs, i % 2)).quotient;
    const u32 across =
        p.block_k.divide(larger(smaller(place.first_k + block * form.step_k / form.blocks, p.k - 1), 0)).quotient;

    const char* const scale_at =
        p.interleaved ? place.address(p.scales, down / interleaved::tile_rows, across / interleaved::tile_columns) +
                            interleaved::offset_in_tile(down, across) * scale_bytes
                      : place.address(p.scales, down, across);
    const u32 scale = ptx::load_or(0, p.scales.data != nullptr ? scale_bytes : 0, scale_at) &
                      (p.scales.type == DType::ue4m3 ? 0x7f : ~0U);
    char* const to = place.record + form.scales_offset_bytes() + i * scale_bytes;
    ptx::store_if<1>(scale_bytes == 1, to, scale);
    ptx::store_if<2>(scale_bytes == 2, to, scale);
    ptx::store_if<4>(scale_bytes == 4, to, scale);

    if constexpr (numbers::is_integer(Given)) {
      const u32 zero = ptx::load_if<1>(p.zeros.data != nullptr, place.address(p.zeros, down, across));
      ptx::store_if<1>(form.zeros, place.record + form.zeros_offset_bytes() + i,
                       Given == DType::int4   ? zero & 0xf
                       : Given == DType::int8 ? zero ^ 0x80
                                              : zero);
    }
  }
}

template <DType Given>
TILERY_DEVICE void shuffle(const ShuffleParams& p) {
  const RecordPlace place{p};
  ptx::wait_for_earlier_grids();
  ptx::allow_next_grid();
  CodeShuffler<Given>{place}.run();
  shuffle_blocks<Given>(place);
}

}  // namespace tilery
