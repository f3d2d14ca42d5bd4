#pragma once

#include <vector>

#include "emulator/launch.h"

namespace tilery::emulator {

struct PackedArguments {
  std::vector<std::byte> parameters;
  std::vector<Region> regions;
};

/// Throws InvalidArgument if the arguments do not fit the kernel's parameters.
PackedArguments pack_arguments(const Program& program, const std::vector<PtxArgument>& arguments);

}  // namespace tilery::emulator
