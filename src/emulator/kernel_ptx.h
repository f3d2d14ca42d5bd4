// The PTX that the emulator runs, which lies in the kernel cache beside the cubins.
#pragma once

#include <string>

#include "core/gpu.h"
#include "runtime/compiler.h"

namespace tilery::emulator {

/// With line information. Compiles only if the cache lacks it.
std::string ptx_for(const KernelSource& given, const GpuDescription& gpu);

/// Compiles a source that has passed through `for_gpu` all the way to a cubin. Its PTX, which takes most of that time,
/// is kept for `ptx_for`.
CompiledKernel compile_and_keep_ptx(const KernelSource& source);

}  // namespace tilery::emulator
