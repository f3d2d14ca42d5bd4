// What may be wrong with a kernel that compiles.
#pragma once

#include <string>

#include "runtime/compiler.h"

namespace tilery {

/// Empty for a sound kernel. Otherwise it names each flaw, and ends with the log.
std::string flaws_of(const KernelSource& source, const CompiledKernel& kernel);

}  // namespace tilery
