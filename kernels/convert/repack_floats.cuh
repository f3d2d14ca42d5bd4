// Copies matrices of fp32 or fp64, or the parts of complex ones, into rows along K, as they are or split into planes of
// bf16. A CTA turns a square tile in shared memory, so that it both reads and writes whole lines of L2.
#pragma once

#include "convert/repack_row.cuh"
#include "numbers/planes.h"
#include "ptx/doubles.cuh"
#include "ptx/grid.cuh"
#include "ptx/narrow.cuh"
#include "ptx/thread.cuh"

namespace tilery {

/// Takes the next plane from what is left of a value, and returns it as the upper half of a word.
TILERY_DEVICE u32 take_plane(float& rest, bool is_first) {
  constexpr u32 sign = 1U << 31;
  constexpr u32 least = 1 << 16;
  const float value = rest;
  const bool is_finite = ptx::abs(value) <= 0x1.fffffep127F;
  u32 bits = ptx::pack<bf16>(0, is_finite ? ptx::limit_magnitude(value, 0x1.fep127F) : value);
  if (is_first && (bits & ~sign) == 0 && value != 0) bits |= least;  // Or infinity times it would be NaN.
  rest = is_finite ? (value - ptx::float_from_bits(bits)) * (1 / plane_weight) : 0;
  return bits;
}

template <int ElementBytes>
class FloatTile {
 public:
  static constexpr u32 side = RepackCopy::float_tile_side;
  using Word = Either<ElementBytes == sizeof(u64), u64, u32>;
  using Words = Word[side][side + 1];  // Padded, so that lanes may lie along either axis.

  TILERY_DEVICE FloatTile(const RepackCopy& copy, u32 cta, Words& words)
      : copy_(copy), words_(words), at_(copy, cta, side) {}

  /// Zeros past the edges. Lanes lie along the rows of the source, which may be the columns of the copy.
  TILERY_DEVICE void load() const {
    constexpr u32 rows_at_once = RepackParams::threads / side;
    const u32 row = ptx::thread_index() / side;
    const u32 column = ptx::thread_index() % side;
    const u32 parities = row % 2 * 2 + column % 2;
    const Word sign = Word{copy_.negated >> parities & 1} << (8 * ElementBytes - 1);
    const char* const first = at_.from + (at_.first_row + row) * copy_.from.stride_bytes +
                              (at_.first_column + column) * copy_.column_stride_bytes + copy_.extra_bytes[parities];
    const u32 rows = at_.first_column + column < copy_.columns ? copy_.rows.divisor() - at_.first_row : 0;
    Word words[side / rows_at_once];
#pragma unroll
    for (u32 i = 0; i < side; i += rows_at_once)
      words[i / rows_at_once] = load_word_if(row + i < rows, first + i * copy_.from.stride_bytes);
#pragma unroll
    for (u32 i = 0; i < side; i += rows_at_once)
      (copy_.transposes ? words_[column][row + i] : words_[row + i][column]) = words[i / rows_at_once] ^ sign;
  }

  /// A thread has what makes one vector of each plane, or of the plain copy.
  template <bool Splits>
  TILERY_DEVICE void store() const {
    constexpr u32 count = RepackCopy::vector_bytes / (Splits ? sizeof(u16) : ElementBytes);
    constexpr u32 line_threads = side / count;
    const u32 first_line = copy_.transposes ? at_.first_column : at_.first_row;
    const u32 first_k = copy_.transposes ? at_.first_row : at_.first_column;
    const u32 lines = (copy_.transposes ? copy_.columns : copy_.rows.divisor()) - first_line;
    const u32 length = (copy_.transposes ? copy_.rows.divisor() : copy_.columns) - first_k;
    const u32 k = ptx::thread_index() % line_threads * count;
    TILERY_ROLLED
    for (u32 line = ptx::thread_index() / line_threads; line < smaller(lines, side);
         line += RepackParams::threads / line_threads) {
      auto* const to = reinterpret_cast<RepackVector*>(at_.to + (first_line + line) * copy_.to.stride_bytes);
      const Word* const words = &words_[line][k];
      if constexpr (Splits) {
        store_planes(words, to + (split_planes * first_k + k) / count);
      } else if (k < length) {
        RepackVector vector;
#pragma unroll
        for (u32 i = 0; i < RepackVector::size; ++i) vector.words[i] = word_of(words, i);
        to[(first_k + k) / count] = vector;
      }
    }
  }

 private:
  static_assert(side == plane_step_k);

  TILERY_DEVICE static Word load_word_if(bool valid, const char* global) {
    if constexpr (ElementBytes == sizeof(u64)) {
      return __double_as_longlong(ptx::load_double_if(valid, global));
    } else {
      return ptx::load_if<ElementBytes>(valid, global);
    }
  }

  /// Four bytes of the elements, if those lay side by side.
  TILERY_DEVICE static u32 word_of(const Word* words, u32 index) {
    if constexpr (ElementBytes == sizeof(u64)) return words[index / 2] >> index % 2 * 32;
    return ElementBytes == 4 ? words[index] : words[2 * index] | words[2 * index + 1] << 16;
  }

  TILERY_DEVICE static void store_planes(const u32* words, RepackVector* to) {
    constexpr u32 count = 2 * RepackVector::size;
    float rest[count];
#pragma unroll
    for (u32 i = 0; i < count; ++i) rest[i] = ptx::float_from_bits(words[i]);
#pragma unroll
    for (int plane = 0; plane < split_planes; ++plane) {
      RepackVector vector;
#pragma unroll
      for (u32 i = 0; i < count; i += 2)
        vector.words[i / 2] = take_plane(rest[i], plane == 0) >> 16 | take_plane(rest[i + 1], plane == 0);
      to[plane * side / count] = vector;
    }
  }

  const RepackCopy& copy_;
  Words& words_;
  RepackTile at_;
};

template <int ElementBytes, bool Splits>
TILERY_DEVICE void repack_floats(const RepackParams& p) {
  __shared__ typename FloatTile<ElementBytes>::Words words;
  const RepackCopy& copy = p.copies[ptx::cta_index() < p.copies[1].first_cta ? 0 : 1];
  const FloatTile<ElementBytes> tile(copy, ptx::cta_index() - copy.first_cta, words);
  ptx::wait_for_earlier_grids();
  ptx::allow_next_grid();
  tile.load();
  ptx::sync_cta();
  tile.template store<Splits>();
}

}  // namespace tilery
