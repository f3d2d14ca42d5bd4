#pragma once

namespace tilery {

/// The hardware's description of a tensor for TMA, as the Driver encodes it.
struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};

}  // namespace tilery
