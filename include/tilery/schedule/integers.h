// What the scheduler and the kernels rely on. NVRTC compiles them with no toolkit and no standard library.
#pragma once

#ifdef __CUDACC__
#define TILERY_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define TILERY_HOST_DEVICE inline
#endif

#ifdef __CUDA_ARCH__
#define TILERY_ROLLED _Pragma("unroll 1")
#else
#define TILERY_ROLLED
#endif

namespace tilery {

using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

template <class T>
TILERY_HOST_DEVICE constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
TILERY_HOST_DEVICE constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

template <class T>
TILERY_HOST_DEVICE constexpr T smaller(T a, T b) {
  return a < b ? a : b;
}

template <class T>
TILERY_HOST_DEVICE constexpr T larger(T a, T b) {
  return a < b ? b : a;
}

}  // namespace tilery
