// Transposes bytes. A CTA turns a square tile in shared memory, so that it both reads and writes whole lines of L2.
#pragma once

#include "convert/repack_row.cuh"
#include "ptx/math.cuh"
#include "ptx/thread.cuh"

namespace tilery {

/// A tile as the copy has it. A line holds a column of the source, and a band those of one vector.
class TransposedTile {
 public:
  static constexpr u32 side = RepackCopy::tile_side;
  static constexpr u32 line_vectors = side / RepackCopy::vector_bytes;
  static constexpr u32 band_lines = RepackCopy::vector_bytes;

  /// A warp writes to all bands at once, and the swizzle gives each its own banks.
  TILERY_DEVICE RepackVector& vector(u32 band, u32 line, u32 index) { return vectors_[band][line][index ^ band]; }

 private:
  RepackVector vectors_[side / band_lines][band_lines][line_vectors];
};

/// One thread's part in a tile. It reads the same vector of four rows, which makes one word in each of 16 lines.
class TransposeShare {
 public:
  TILERY_DEVICE TransposeShare(const RepackCopy& copy, u32 cta, TransposedTile& tile)
      : copy_(copy), tile_(tile), at_(copy, cta, side) {}

  TILERY_DEVICE void load() const {
    const u32 vector = at_.first_column / vector_bytes + place();
    if (copy_.whole_vectors) {
      load_whole(vector);
    } else if (row(0).can_shift(vector, vector) && row(word_bytes - 1).can_shift(vector, vector)) {
      load_by_shifting(vector);
    } else {
      load_by_element(vector);
    }
  }

  TILERY_DEVICE void store() const {
    constexpr u32 groups = RepackParams::threads / line_vectors;
    const u32 byte = at_.first_row + place() * vector_bytes;
    if (byte >= copy_.rows.divisor()) return;
    const u32 column = at_.first_column + group();
    char* to = at_.to + column * copy_.to.stride_bytes + byte;
#pragma unroll
    for (u32 step = 0; step < side; step += groups, to += groups * copy_.to.stride_bytes) {
      const RepackVector& value = tile_.vector(step / band_lines + group() / band_lines, group() % band_lines, place());
      if (column + step < copy_.columns) *reinterpret_cast<RepackVector*>(to) = value;
    }
  }

 private:
  static constexpr u32 side = TransposedTile::side;
  static constexpr u32 line_vectors = TransposedTile::line_vectors;
  static constexpr u32 band_lines = TransposedTile::band_lines;
  static constexpr u32 vector_bytes = RepackCopy::vector_bytes;
  static constexpr u32 word_bytes = sizeof(u32);
  static_assert(RepackParams::threads * word_bytes * vector_bytes == side * side);

  /// The threads of a group take the vectors of a row or of a line, each that of its place.
  static TILERY_DEVICE u32 group() { return ptx::thread_index() / line_vectors; }
  static TILERY_DEVICE u32 place() { return ptx::thread_index() % line_vectors; }

  /// The last row stands in for those past it, which become padding.
  [[nodiscard]] TILERY_DEVICE RepackRow<1> row(u32 i) const {
    const u32 index = smaller(at_.first_row + group() * word_bytes + i, copy_.rows.divisor() - 1);
    return {copy_, at_.from + index * copy_.from.stride_bytes};
  }

  [[nodiscard]] TILERY_DEVICE u32& word(u32 byte) const {
    return tile_.vector(place(), byte, group() / RepackVector::size).words[group() % RepackVector::size];
  }

  TILERY_DEVICE void load_whole(u32 vector) const {
    RepackVector rows[word_bytes];
#pragma unroll
    for (u32 i = 0; i < word_bytes; ++i) rows[i] = row(i).whole(vector);
    turn(rows);
  }

  /// If the first row and the last can shift, so can those between them.
  TILERY_DEVICE void load_by_shifting(u32 vector) const {
    RepackRow<1>::Pair pairs[word_bytes];
    RepackVector rows[word_bytes];
#pragma unroll
    for (u32 i = 0; i < word_bytes; ++i) row(i).load_pair(vector, pairs[i]);
#pragma unroll
    for (u32 i = 0; i < word_bytes; ++i) rows[i] = row(i).shifted(pairs[i]);
    turn(rows);
  }

  TILERY_DEVICE void turn(const RepackVector (&rows)[word_bytes]) const {
#pragma unroll
    for (u32 i = 0; i < RepackVector::size; ++i) {
#pragma unroll
      for (u32 half = 0; half < 2; ++half) {
        const u32 interleave = half == 0 ? 0x5140 : 0x7362;
        const u32 upper = ptx::pick_bytes(rows[0].words[i], rows[1].words[i], interleave);
        const u32 lower = ptx::pick_bytes(rows[2].words[i], rows[3].words[i], interleave);
        word(i * word_bytes + 2 * half) = ptx::pick_bytes(upper, lower, 0x5410);
        word(i * word_bytes + 2 * half + 1) = ptx::pick_bytes(upper, lower, 0x7632);
      }
    }
  }

  TILERY_DEVICE void load_by_element(u32 vector) const {
#pragma unroll 4
    for (u32 byte = 0; byte < vector_bytes; ++byte) {
      u32 bits = 0;
#pragma unroll
      for (u32 i = 0; i < word_bytes; ++i) bits |= row(i).element(vector * vector_bytes + byte) << 8 * i;
      word(byte) = bits;
    }
  }

  const RepackCopy& copy_;
  TransposedTile& tile_;
  RepackTile at_;
};

}  // namespace tilery
