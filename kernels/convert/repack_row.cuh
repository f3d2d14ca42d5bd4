#pragma once

#include "convert/repack_params.h"
#include "ptx/memory.cuh"
#include "ptx/streaming.cuh"

namespace tilery {

struct alignas(RepackCopy::vector_bytes) RepackVector {
  static constexpr u32 size = RepackCopy::vector_bytes / sizeof(u32);

  u32 words[size];
};

/// The square tile that a CTA copies.
struct RepackTile {
  TILERY_DEVICE RepackTile(const RepackCopy& copy, u32 cta, u32 side) {
    const auto [strip, across] = copy.tiles_across.divide(cta);
    const auto [matrix, down] = copy.tiles_down.divide(strip);
    first_row = down * side;
    first_column = across * side;
    from = copy.from.data + copy.batch.offset(matrix, copy.from.batch_stride_bytes);
    to = copy.to.data + copy.batch.offset(matrix, copy.to.batch_stride_bytes);
  }

  const char* from;  // This and the next are those of its matrix.
  char* to;
  u32 first_row;  // In the source.
  u32 first_column;
};

/// Reads a row of the source, at any alignment. Vectors count from its first element.
template <u32 ElementBytes>
class RepackRow {
 public:
  static constexpr u32 vector_elements = RepackCopy::vector_bytes / ElementBytes;
  using Pair = u32[2 * RepackVector::size];

  TILERY_DEVICE RepackRow(const RepackCopy& copy, const char* start)
      : copy_(copy), start_(start), skew_bytes_(reinterpret_cast<u64>(start) % RepackCopy::vector_bytes) {}

  [[nodiscard]] TILERY_DEVICE bool has(u32 vector) const { return vector * vector_elements < copy_.columns; }

  /// For a copy that has `whole_vectors`. 0 past the end.
  [[nodiscard]] TILERY_DEVICE RepackVector whole(u32 vector) const {
    RepackVector result;
    ptx::stream_vector_if(has(vector), start_ + u64{vector} * RepackCopy::vector_bytes, result.words);
    return result;
  }

  /// Whether the row is dense, and the aligned vectors that cover these are inside the tensor.
  [[nodiscard]] TILERY_DEVICE bool can_shift(u32 first, u32 last) const {
    return copy_.column_stride_bytes == ElementBytes && aligned(first) >= copy_.lowest &&
           aligned(smaller(last + 1, last_aligned()) + 1) <= copy_.past_highest;
  }

  /// A vector comes from two aligned ones. The second is a neighbour's first, so it mostly comes from L1.
  TILERY_DEVICE void load_pair(u32 vector, Pair& pair) const {
    const bool straddles = skew_bytes_ > 0 && vector < last_aligned();
    ptx::stream_vector_if(has(vector), aligned(vector), pair);
    ptx::stream_vector_if(straddles, aligned(vector) + RepackCopy::vector_bytes, pair + RepackVector::size);
  }

  /// Moves down by 8 bytes, 4 and the rest in turn: indexing by the skew would put the words in local memory.
  [[nodiscard]] TILERY_DEVICE RepackVector shifted(Pair& words) const {
#pragma unroll
    for (u32 i = 0; i < RepackVector::size + 2; ++i) words[i] = (skew_bytes_ & 8) != 0 ? words[i + 2] : words[i];
#pragma unroll
    for (u32 i = 0; i < RepackVector::size + 1; ++i) words[i] = (skew_bytes_ & 4) != 0 ? words[i + 1] : words[i];
    const u32 bits = (skew_bytes_ & (4 - ElementBytes)) * 8;
    RepackVector result;
#pragma unroll
    for (u32 i = 0; i < RepackVector::size; ++i)
      result.words[i] = static_cast<u32>((u64{words[i + 1]} << 32 | words[i]) >> bits);
    return result;
  }

  /// 0 past the end.
  [[nodiscard]] TILERY_DEVICE u32 element(u32 column) const {
    return ptx::load_if<ElementBytes>(column < copy_.columns, start_ + column * copy_.column_stride_bytes);
  }

 private:
  /// The aligned vector in which the row ends.
  [[nodiscard]] TILERY_DEVICE u32 last_aligned() const {
    return (skew_bytes_ + copy_.columns * ElementBytes - 1) / RepackCopy::vector_bytes;
  }
  [[nodiscard]] TILERY_DEVICE const char* aligned(u32 vector) const {
    return start_ - skew_bytes_ + u64{vector} * RepackCopy::vector_bytes;
  }

  const RepackCopy& copy_;
  const char* start_;
  u32 skew_bytes_;  // From the multiple of 16 at or before the start.
};

}  // namespace tilery
