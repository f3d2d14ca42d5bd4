// The GPUs that there are kernels for.
#pragma once

#include <string_view>

#include "core/known_gpus.h"

namespace tilery {

inline bool has_kernels(const GpuDescription& gpu) { return gpu.capability >= 70; }

/// Throws Unavailable if there are none.
void require_kernels_for(const GpuDescription& gpu, std::string_view operation);

}  // namespace tilery
