#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include "tilery/tensor.h"

namespace tilery {

/// Work that is planned for a GPU, with its kernels loaded. It refers to the operands that it was made for.
struct GpuJob {
  std::size_t workspace_bytes = 0;  // At any alignment.
  std::function<std::string()> describe;
  std::function<void(void* workspace, Stream)> run;
};

}  // namespace tilery
