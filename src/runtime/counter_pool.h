#pragma once

#include <cstdint>
#include <memory>
#include <mutex>

#include "runtime/cuda_api.h"

namespace tilery {

/// The arrival counters of one GPU. Launches that share a block are in stream order, and each leaves it zero for the
/// next, so a block is cleared only once.
class CounterPool {
 public:
  explicit CounterPool(CUcontext context);

  void reserve();
  std::uint32_t* take(CUstream stream, int count);

 private:
  class Blocks;

  std::uint32_t* take_in_capture(std::uint64_t capture, CUgraph graph, int count);
  std::uint32_t* take_spare();
  void grow_if_below(std::size_t spares);

  CUcontext context_;
  std::mutex growth_mutex_;
  std::shared_ptr<Blocks> blocks_;  // A graph may outlive the pool, and gives its blocks back here.
};

}  // namespace tilery
