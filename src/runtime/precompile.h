// Compiling ahead of time, and the setting that forbids compiling later.
#pragma once

#include "runtime/disk_cache.h"

namespace tilery {

/// Puts the kernel's cubin in the disk cache, with no GPU and whatever TILERY_NO_COMPILE says. False if it was there
/// already. It is safe from many threads, and throws Error if the cache cannot be written.
bool precompile(const KernelSource& source);

/// For a kernel that the cache cannot supply. Throws Unavailable if TILERY_NO_COMPILE is set.
void check_may_compile(const KernelSource& source);

/// Runs NVRTC, and warns if it has made the kernel slow.
KernelBinary compile_cubin(const KernelSource& source);

}  // namespace tilery
