// What the Python binding and the trials need beyond the public API.
#pragma once

#include <string>

#include "ops/run_job.h"
#include "tilery/moe.h"

namespace tilery {

void moe(const TensorView& x, const Experts& experts, const Routing& routing, const TensorView& out,
         const MoeOptions& options, const Allocate& allocate);

/// The kernels and their choices on one line.
std::string describe_moe(const TensorView& x, const Experts& experts, const Routing& routing, const TensorView& out,
                         const MoeOptions& options);

}  // namespace tilery
