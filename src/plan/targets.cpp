#include "plan/targets.h"

#include "core/text.h"

namespace tilery {

void require_kernels_for(const GpuDescription& gpu, std::string_view operation) {
  if (has_kernels(gpu)) return;
  throw Unavailable(concat(operation, ": the ", gpu.name, " is sm_", gpu.capability,
                           ", but there are kernels only for sm_70 (V100) and later. Use such a GPU, or CPU tensors."));
}

}  // namespace tilery
