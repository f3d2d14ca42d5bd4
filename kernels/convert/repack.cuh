// Gives TMA a copy of an operand that it cannot address in place.
#pragma once

#include "convert/repack_params.h"
#include "ptx/grid.cuh"
#include "ptx/thread.cuh"

namespace tilery {

TILERY_DEVICE void repack(const RepackParams& p) {
  struct alignas(16) Vector {
    u16 elements[RepackParams::vector_elements];
  };
  const StridedMatrix& from = p.from;

  ptx::wait_for_earlier_grids();
  ptx::allow_next_grid();
  const u64 index = u64{ptx::cta_index()} * RepackParams::threads + ptx::thread_index();
  if (index >= p.vectors) return;
  const u64 line = index / p.vectors_per_row;
  const auto column = static_cast<u32>(index - line * p.vectors_per_row) * RepackParams::vector_elements;
  const auto batch = static_cast<u32>(line / p.rows);
  const auto row = static_cast<u32>(line - u64{batch} * p.rows);
  const char* const first = from.data + p.batch.offset(batch, from.batch_stride_bytes) + row * from.row_stride_bytes +
                            column * from.column_stride_bytes;
  Vector vector;
#pragma unroll
  for (u32 i = 0; i < RepackParams::vector_elements; ++i) {
    vector.elements[i] =
        column + i < p.columns ? *reinterpret_cast<const u16*>(first + i * from.column_stride_bytes) : 0;
  }
  static_cast<Vector*>(p.to)[index] = vector;
}

}  // namespace tilery
