#pragma once

#include "base.h"
#include "tilery/schedule/divider.h"

namespace tilery {

inline constexpr int max_batch_axes = 6;

/// The batch axes of a problem, innermost first. The scheduler counts through them with one index.
struct BatchShape {
  int axes = 0;
  Divider sizes[max_batch_axes];

  /// Where matrix number `index` of an operand starts, in the unit of its strides.
  template <class Stride>
  TILERY_HOST_DEVICE Stride offset(u32 index, const Stride (&strides)[max_batch_axes]) const {
    Stride sum = 0;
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
