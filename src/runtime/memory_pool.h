#pragma once

#include <cstddef>

#include "runtime/cuda_api.h"
#include "runtime/lazy.h"

namespace tilery {

/// Stream-ordered memory of one GPU. The device's default pool belongs to the application, so this is another.
class MemoryPool {
 public:
  MemoryPool(CUdevice device, CUcontext context, std::size_t memory_bytes)
      : device_(device), context_(context), memory_bytes_(memory_bytes) {}

  /// Null for 0 bytes.
  void* allocate(std::size_t bytes, CUstream stream);
  void release(void* address, CUstream stream) noexcept;

 private:
  [[nodiscard]] CUmemoryPool create_pool() const;
  [[noreturn]] void throw_out_of_memory(std::size_t bytes) const;

  CUdevice device_;
  CUcontext context_;
  std::size_t memory_bytes_;
  Lazy<CUmemoryPool> pool_;
};

}  // namespace tilery
