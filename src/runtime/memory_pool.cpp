#include "runtime/memory_pool.h"

#include <bit>

#include "core/text.h"
#include "runtime/cuda_scopes.h"

namespace tilery {
namespace {

// A pool hands whatever it holds beyond this back to the OS at each synchronisation. CUDA's default of 0 would make
// every call map its memory anew.
constexpr cuuint64_t release_threshold_bytes = cuuint64_t{256} << 20;

}  // namespace

void* MemoryPool::allocate(std::size_t bytes, CUstream stream) {
  if (bytes == 0) return nullptr;
  const ContextScope scope(context_);
  const RelaxedCapture relaxed;
  // A capture takes only addresses, so an impossible size would otherwise not fail until the graph is launched.
  if (bytes > memory_bytes_) throw_out_of_memory(bytes);

  CUdeviceptr address = 0;
  const CUresult result =
      cuda().allocate.unchecked(&address, bytes, pool_.get([this] { return create_pool(); }), stream);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) throw_out_of_memory(bytes);
  cuda().allocate.check(result);
  return std::bit_cast<void*>(address);
}

void MemoryPool::release(void* address, CUstream stream) noexcept {
  if (address == nullptr) return;
  try {
    const ContextScope scope(context_);
    const RelaxedCapture relaxed;
    cuda().release(reinterpret_cast<CUdeviceptr>(address), stream);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // Either the driver has shut down, or the context has faulted and the next call will say so.
  }
}

CUmemoryPool MemoryPool::create_pool() const {
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.handleTypes = CU_MEM_HANDLE_TYPE_NONE;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = device_;
  CUmemoryPool pool = nullptr;
  cuda().create_pool(&pool, &properties);
  cuuint64_t threshold_bytes = release_threshold_bytes;
  cuda().set_pool_attribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold_bytes);
  return pool;
}

void MemoryPool::throw_out_of_memory(std::size_t bytes) const {
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
  cuda().memory_info(&free_bytes, &total_bytes);
  throw OutOfMemory(concat("out of memory on ", Device::cuda(device_), ": ", Bytes{static_cast<double>(bytes)},
                           " were asked for, but ", Bytes{static_cast<double>(free_bytes)}, " of ",
                           Bytes{static_cast<double>(total_bytes)},
                           " are free. Free some memory, or split the problem."));
}

}  // namespace tilery
