#pragma once

#include "convert/shuffle_params.h"
#include "plan/gemm_layout.h"
#include "runtime/driver.h"

namespace tilery {

struct ShuffleLaunch {
  ShuffleParams params;
  LaunchShape shape;
};

/// `records` is what `weight_records` gives, with its data set. The codes have at least one row.
ShuffleLaunch shuffle_launch(const MatrixBatch& codes, const std::optional<ScaleAccess>& scales,
                             const MatrixBatch& records, const BatchSizes& batch);

}  // namespace tilery
