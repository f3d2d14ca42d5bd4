// Lets clang-tidy read the device code: what NVRTC has built in.
#pragma once

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
#define __CUDACC__
#define __CUDACC_VER_MAJOR__ 13
#define __CUDACC_VER_MINOR__ 0
#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
__device__ unsigned long __cvta_generic_to_shared(const void* pointer);
__device__ void* __cvta_shared_to_generic(unsigned long address);
__device__ float __fmaf_rn(float a, float b, float c);
__device__ double __fma_rn(double a, double b, double c);
__device__ long long __double_as_longlong(double x);
__device__ double erfc(double x);
__device__ double exp(double x);
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
