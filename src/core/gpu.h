// Plain data that passes between the planner and a Driver.
#pragma once

#include <cstddef>
#include <string>

namespace tilery {

inline constexpr double h100_memory_bytes_per_s = 3.35232e12;  // Of the SXM card.

/// All that planning needs to know of a GPU.
struct GpuDescription {
  std::string name;    // "NVIDIA H100 80GB HBM3"
  int capability = 0;  // 90
  int sm_count = 0;
  int shared_bytes_per_cta = 0;  // The opt-in limit.
  std::size_t l2_bytes = 0;
  std::size_t memory_bytes = 0;
  double memory_bytes_per_s = h100_memory_bytes_per_s;  // As rated.
  bool emulated = false;
};

/// One kernel to compile. Its text may include any of the embedded headers, such as "gemm/sm90.cuh".
struct KernelSource {
  std::string name;  // Of its one extern "C" entry point. Different kernels have different names.
  std::string text;
  std::string arch;         // "sm_90a"
  int least_registers = 0;  // With fewer for each thread at launch, its setmaxnreg would wait for ever.
};

}  // namespace tilery
