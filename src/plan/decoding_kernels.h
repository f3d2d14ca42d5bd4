// The kernels for a narrow input beside one of 16 bits.
#pragma once

#include <vector>

#include "plan/catalogue.h"
#include "plan/sm90_kernels.h"

namespace tilery {

/// In the cover, the output types and the activations merely take turns: the other kernels share that epilogue.
std::vector<Sm90Config> decoding_configs(Coverage coverage);

/// For codes of this type, as users have them.
KernelSource shuffle_source(DType element);

}  // namespace tilery
