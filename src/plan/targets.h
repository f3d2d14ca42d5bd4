// GPUs that can be planned for without being present.
#pragma once

#include <string_view>

#include "core/gpu.h"

namespace tilery {

/// The GPU that stands for an architecture such as "sm_90a". Throws InvalidArgument with the valid names.
GpuDescription describe_target(std::string_view arch);

}  // namespace tilery
