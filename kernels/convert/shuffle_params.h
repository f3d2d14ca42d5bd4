#pragma once

#include "parts/operands.h"
#include "parts/weight_form.h"

namespace tilery {

/// Makes the records of a batch of narrow matrices, each of rows by K, with any strides. A CTA makes one record.
struct ShuffleParams {
  static constexpr int threads = warpgroup_threads;

  StridedMatrix codes;   // For 4-bit codes, the stride of the axis that is packed leads from byte to byte.
  StridedMatrix scales;  // By blocks. Null data if K is 0.
  StridedMatrix zeros;   // Null data stands for 0.
  StridedMatrix records;
  BatchShape batch;  // Without the broadcast axes.
  WeightForm form;
  int rows;
  int k;
  Divider steps;
  Divider row_groups;
  Divider block_rows;
  Divider block_k;
  bool packs_rows;   // Two rows share each byte.
  bool in_vectors;   // The codes run along K, in rows that start at multiples of 16 bytes.
  bool interleaved;  // The strides of the scales lead from tile to tile.
};

}  // namespace tilery
