// Elements of every type, to and from float64.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "core/float16.h"
#include "numbers/codes.h"

namespace tilery::reference {

template <class T>
T read_unaligned(const std::byte* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class T>
void write_unaligned(std::byte* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

/// An element of 4 bits is the low half of its byte.
inline double load(DType dtype, const std::byte* address) {
  switch (dtype) {
    case bf16: return Bf16::decode(read_unaligned<std::uint16_t>(address));
    case fp16: return Fp16::decode(read_unaligned<std::uint16_t>(address));
    case fp32: return read_unaligned<float>(address);
    case fp64: return read_unaligned<double>(address);
    case DType::int32: return read_unaligned<std::int32_t>(address);
    case DType::int64: return static_cast<double>(read_unaligned<std::int64_t>(address));
    case DType::boolean: return *address != std::byte{0} ? 1 : 0;
    default: return numbers::decode(dtype, read_unaligned<std::uint8_t>(address));
  }
}

/// Of the two neighbours of an inexact value, the odd one. Rounding that to fewer bits is like rounding the value.
inline float round_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || std::isnan(value)) return nearest;
  return numbers::float_from_bits((numbers::bits_of(nearest) - (std::abs(nearest) > std::abs(value) ? 1 : 0)) | 1);
}

/// Rounds once. Types of a byte or less saturate, and int32 wraps.
inline void store(DType dtype, std::byte* address, double value) {
  switch (dtype) {
    case bf16: write_unaligned(address, Bf16::encode(value)); break;
    case fp16: write_unaligned(address, Fp16::encode(value)); break;
    case fp32: write_unaligned(address, static_cast<float>(value)); break;
    case fp64: write_unaligned(address, value); break;
    case DType::int32: write_unaligned(address, static_cast<std::int32_t>(std::llrint(value))); break;
    case DType::int64: write_unaligned<std::int64_t>(address, std::llrint(value)); break;
    case DType::boolean: *address = static_cast<std::byte>(value != 0); break;
    default: *address = static_cast<std::byte>(numbers::encode(dtype, round_to_odd(value))); break;
  }
}

/// The value of the type that is nearest to `value`.
inline double rounded(DType dtype, double value) {
  double element = 0;
  store(dtype, reinterpret_cast<std::byte*>(&element), value);
  return load(dtype, reinterpret_cast<const std::byte*>(&element));
}

}  // namespace tilery::reference
