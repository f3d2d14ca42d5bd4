// A narrow input as the records that the kernel decodes.
#pragma once

#include "plan/gemm_layout.h"

namespace tilery {

/// For codes with the blocks that a GPU takes.
WeightForm weight_form(DType element, const std::optional<ScaleAccess>& scales);

/// A row of it holds the records of 64 rows. It is broadcast where the codes, the scales and the zeros all are.
PackedCopy weight_records(const MatrixBatch& codes, const std::optional<ScaleAccess>& scales, const BatchSizes& batch);

}  // namespace tilery
