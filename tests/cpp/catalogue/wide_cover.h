// The kernels that `make catalogue` compiles. docs/catalogue.md says what they cover.
#pragma once

#include <string_view>
#include <vector>

#include "core/gpu.h"

namespace tilery {

struct TargetKernel {
  std::string_view target;
  KernelSource source;  // As that target needs it.
};

/// Whether it is neither a GEMM nor attention.
bool is_helper(const KernelSource& source);

/// For these of `known_architectures()`.
std::vector<TargetKernel> wide_cover(const std::vector<std::string_view>& targets);

}  // namespace tilery
