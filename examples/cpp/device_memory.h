// Memory that both the host and the device can use. An engine would use its own allocator.
#pragma once

#include <tilery/tensor.h>

#include <cstddef>
#include <memory>
#include <new>
#include <stdexcept>

#ifdef HAVE_CUDA_RUNTIME
#include <cuda_runtime_api.h>
#endif

inline tilery::Device pick_device() {
#ifdef HAVE_CUDA_RUNTIME
  int gpus = 0;
  if (cudaGetDeviceCount(&gpus) == cudaSuccess && gpus > 0) return tilery::Device::cuda(0);
#endif
  return tilery::Device::cpu();
}

template <class T>
std::shared_ptr<T[]> allocate(std::size_t count, [[maybe_unused]] tilery::Device device) {
#ifdef HAVE_CUDA_RUNTIME
  if (device != tilery::Device::cpu() && count > 0) {
    void* data = nullptr;
    if (cudaMallocManaged(&data, count * sizeof(T)) != cudaSuccess) throw std::bad_alloc();
    return {static_cast<T*>(data), cudaFree};
  }
#endif
  return std::make_shared<T[]>(count);
}

inline void synchronize([[maybe_unused]] tilery::Device device) {
#ifdef HAVE_CUDA_RUNTIME
  if (device == tilery::Device::cpu()) return;
  const cudaError_t status = cudaDeviceSynchronize();
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
#endif
}
