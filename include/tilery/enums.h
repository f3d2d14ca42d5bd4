// Enumerations that the host and the kernels share. Kernels include this file, so it includes nothing.
#pragma once

namespace tilery {

enum class DType : unsigned char { bf16, fp16, fp32, fp64 };

inline constexpr DType bf16 = DType::bf16;
inline constexpr DType fp16 = DType::fp16;
inline constexpr DType fp32 = DType::fp32;
inline constexpr DType fp64 = DType::fp64;

/// `gelu` is the exact form, x * Phi(x), and `silu` is x / (1 + exp(-x)). All of them pass NaN on.
enum class Activation : unsigned char { none, relu, gelu, silu };

/// The direction in which successive tiles advance.
enum class Raster : unsigned char { along_m, along_n };

}  // namespace tilery
