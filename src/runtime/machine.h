#pragma once

#include <string>
#include <vector>

#include "core/gpu.h"

namespace tilery {

/// What `tilery info` prints. Whatever is missing has its reason in the matching `_problem`, so asking never throws.
struct MachineInfo {
  std::string driver_version;  // "13.0"
  std::string driver_problem;
  std::vector<GpuDescription> gpus;
  std::string nvrtc_version;
  std::string nvrtc_path;
  std::string nvrtc_problem;
  std::string cache_directory;
  int cached_kernels = 0;
};

MachineInfo machine_info();

std::size_t host_memory_bytes();

}  // namespace tilery
