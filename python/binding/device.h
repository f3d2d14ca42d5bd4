#pragma once

#include <optional>

#include "tilery/tensor.h"

namespace tilery::python {

/// As the command line names a device: by the number of a GPU, or else the CPU.
inline Device to_device(std::optional<int> gpu) { return gpu ? Device::cuda(*gpu) : Device::cpu(); }

}  // namespace tilery::python
