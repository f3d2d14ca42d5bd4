#pragma once

#include "base.h"
#include "tilery/schedule/divider.h"

namespace tilery {

inline constexpr int max_batch_axes = 6;

/// A grouped GEMM has one batch axis, for its groups. The next stride is for the shift of schedule/groups.h.
inline constexpr int shift_axis = 1;

struct BatchIndex {
  TILERY_HOST_DEVICE BatchIndex(u32 number = 0, int shift = 0) : number(number), shift(shift) {}

  u32 number;
  int shift;
};

/// The batch axes of a problem, innermost first. The scheduler counts through them with one index.
struct BatchShape {
  int axes = 0;
  Divider sizes[max_batch_axes];

  /// Where a matrix of an operand starts, in the unit of its strides.
  template <class Stride>
  TILERY_HOST_DEVICE Stride offset(BatchIndex matrix, const Stride (&strides)[max_batch_axes]) const {
    Stride sum = matrix.shift * strides[shift_axis];
    u32 index = matrix.number;
    TILERY_ROLLED
    for (int axis = 0; axis < axes; ++axis) {
      const auto [outer, position] = sizes[axis].divide(index);
      sum += static_cast<Stride>(position) * strides[axis];
      index = outer;
    }
    return sum;
  }
};

}  // namespace tilery
