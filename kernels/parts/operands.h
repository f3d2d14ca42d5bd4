// How the host describes a batch of matrices to a kernel.
#pragma once

#include "ptx/tensor_map.h"
#include "schedule/batch.h"

namespace tilery {

/// Shared memory holds tiles as panels: rows of this many bytes, whose 16-byte units are permuted by the row's number.
inline constexpr int panel_row_bytes = 128;
inline constexpr int swizzle_atom_bytes = 8 * panel_row_bytes;

/// The map's third axis steps by a common divisor of the batch strides, so any number of batch axes, broadcast or
/// reversed, becomes one coordinate: `first_slice` plus the batch's offset.
struct TmaMatrix {
  TensorMap map;
  int first_slice;
  int batch_stride_slices[max_batch_axes];
};

struct StridedMatrix {
  char* data;
  i64 row_stride_bytes;
  i64 column_stride_bytes;
  i64 batch_stride_bytes[max_batch_axes];
  DType type;
};

/// d = activation(alpha * accumulator + bias + beta * c).
struct EpilogueParams {
  TmaMatrix d_tma;
  StridedMatrix d;
  StridedMatrix c;   // Null data if absent.
  const char* bias;  // Null if absent.
  i64 bias_stride_bytes;
  int rows;
  int columns;
  int tma_columns;  // Panels that end within so many columns are stored through `d_tma`, the others through `d`.
  float alpha;
  float beta;
  DType bias_type;
  bool c_in_vectors;  // The rows of C are dense, and start at multiples of 16 bytes.
};

}  // namespace tilery
