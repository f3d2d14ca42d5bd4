// The machine's GPUs. Asking about them creates no context, and so takes none of their memory.
#pragma once

#include "core/gpu.h"
#include "runtime/cuda_api.h"

namespace tilery {

/// Initialises CUDA. Throws Unavailable if there is no driver or no GPU.
int count_gpus();

/// `index` is below `count_gpus()`.
CUdevice cuda_device(int index);

GpuDescription describe_gpu(CUdevice device);

}  // namespace tilery
