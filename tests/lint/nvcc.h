// Lets clang-tidy read the CUDA example with no toolkit: what nvcc would declare before the first line.
#pragma once

// NOLINTBEGIN(bugprone-reserved-identifier)
#include <stdlib.h>  // Clang's own <new> needs it first.

#define __CUDA_LIBDEVICE__  // Gives __device__ and the like their meaning, without the headers that only nvcc can read.
#include <__clang_cuda_builtin_vars.h>
#include <cuda_runtime.h>
#define __CUDACC__

__device__ void __threadfence();
__device__ unsigned atomicInc(unsigned* counter, unsigned limit);
extern "C" unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes = 0, void* stream = nullptr);
// NOLINTEND(bugprone-reserved-identifier)
