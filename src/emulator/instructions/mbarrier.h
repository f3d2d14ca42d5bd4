// What a copy needs of the mbarrier on which it completes.
#pragma once

#include "emulator/memory.h"

namespace tilery::emulator {

inline constexpr std::uint32_t mbarrier_bytes = 8;

/// Whoever waits for the barrier's current phase knows of the accesses made through the result.
Accessor completing_on(const AsyncCopy& copy, SharedPlace barrier);

void complete_bytes(const Accessor& accessor, SharedPlace barrier, std::uint32_t bytes);

}  // namespace tilery::emulator
