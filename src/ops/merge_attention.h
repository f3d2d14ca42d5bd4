// What the Python binding needs beyond the public API.
#pragma once

#include "tilery/attention.h"

namespace tilery {

/// Checks the types and shapes of both, so that nothing is allocated for parts that do not fit. The results have those
/// of `a`.
void check_merge_parts(const PartialAttention& a, const PartialAttention& b);

}  // namespace tilery
