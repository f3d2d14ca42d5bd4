#pragma once

#include "schedule/batch.h"

namespace tilery {

/// Along an axis that counts the parts of complex numbers, the stride is half theirs. This is how much further than
/// such strides say a part lies, if it is odd (1) or not (0) `down` and `across`.
TILERY_HOST_DEVICE constexpr i64 part_offset_bytes(int down, int across, i64 imaginary_offset_bytes,
                                                   i64 row_stride_bytes, i64 column_stride_bytes) {
  return (down ^ across) * imaginary_offset_bytes - down * row_stride_bytes - across * column_stride_bytes;
}

/// Copies a batch of matrices with any strides into rows that are dense and start at multiples of 16 bytes.
/// It writes whole vectors, so what follows the end of a row in its last vector is arbitrary.
struct RepackCopy {
  static constexpr u32 vector_bytes = 16;
  static constexpr u32 thread_vectors = 4;  // All in one row, and `row_threads` apart.
  static constexpr u32 tile_side = 128;
  static constexpr u32 float_tile_side = 64;

  struct Rows {
    char* data;
    i64 stride_bytes;
    i64 batch_stride_bytes[max_batch_axes];
  };

  u32 first_cta;
  u32 columns;
  u64 threads;
  Divider row_threads;
  Divider rows;
  i64 column_stride_bytes;
  const char* lowest;  // Of the source's bytes.
  const char* past_highest;
  Rows from;
  Rows to;
  BatchShape batch;  // Without the broadcast axes.

  // Each column of the source becomes a row of the copy. A CTA then takes a tile of bytes, as it always does of floats.
  bool transposes;
  bool whole_vectors;  // The rows of the source are dense, and all start and end at multiples of 16 bytes.
  Divider tiles_across;
  Divider tiles_down;

  // Only in tiles of floats, for a source that lies in complex numbers. By 2 * (row % 2) + column % 2.
  i64 extra_bytes[4];  // Beyond what the strides say.
  u32 negated;         // A bit for each.
};

struct RepackParams {
  static constexpr int threads = 256;
  /// On each SM. Left alone, ptxas gives the rare copy by element so many registers that only one or two fit. CTAs that
  /// transpose spend longer with no load in flight, so it takes more of them.
  TILERY_HOST_DEVICE static constexpr int resident_ctas(int element_bytes) {
    return element_bytes == 4 ? 6 : element_bytes == 1 ? 4 : 3;
  }

  RepackCopy copies[2];  // The CTAs of the second follow those of the first. It may have none.
};

}  // namespace tilery
