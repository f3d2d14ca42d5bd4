#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace tilery::emulator {

inline float float_of(std::uint64_t bits) { return std::bit_cast<float>(static_cast<std::uint32_t>(bits)); }

/// Every NaN that the hardware computes has the same bits.
inline std::uint32_t bits_of(float value) {
  return std::isnan(value) ? 0x7fffffff : std::bit_cast<std::uint32_t>(value);
}

inline float flushed(float value, bool flush) {
  return flush && std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(0.0F, value) : value;
}

}  // namespace tilery::emulator
