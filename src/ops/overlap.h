// Whether views touch the same bytes. Slices that interleave, such as two column ranges of one matrix, do not.
// The search is bounded: strides too tangled to decide count as overlapping.
#pragma once

#include "tilery/tensor.h"

namespace tilery {

bool overlap(const TensorView& first, const TensorView& second);

/// Whether two different indices reach the same element.
bool overlaps_itself(const TensorView& view);

}  // namespace tilery
