#pragma once

#include "parts/operands.h"

namespace tilery {

/// Copies 16-bit matrices with any strides into dense ones whose rows are padded to whole vectors.
struct RepackParams {
  static constexpr int threads = 256;
  static constexpr int vector_elements = 8;

  StridedMatrix from;
  BatchShape batch;
  void* to;
  u64 vectors;  // In all matrices together.
  u32 vectors_per_row;
  u32 rows;
  u32 columns;
};

}  // namespace tilery
