#pragma once

#include <memory>

#include "core/attention_operands.h"
#include "ops/loaded_kernels.h"
#include "parts/attention_params.h"

namespace tilery {

/// The result is not empty.
void merge_on_gpu(const std::shared_ptr<Driver>& driver, const MergeOperands& operands, Stream stream);

/// Finishes the rows whose keys attention has cut. Under an `sm_limit`, it takes no more CTAs than that did.
void launch_merge_of_parts(const LaunchQueue& queue, Kernel kernel, const TensorView& out,
                           const AttentionParams& attention, bool is_limited);

}  // namespace tilery
