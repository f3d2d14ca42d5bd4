#pragma once

#include <cstddef>
#include <functional>
#include <optional>

#include "core/text.h"
#include "ops/gpu_grouped.h"

namespace tilery {

/// Called once at most. The memory may be freed, in stream order, as soon as the operation returns. If there is no
/// function, the stream's memory pool serves.
using Allocate = std::function<void*(std::size_t bytes)>;

inline void run_job(const GpuJob& job, Driver& driver, Workspace workspace, Stream stream, const Allocate& allocate) {
  std::optional<DeviceBuffer> from_pool;
  if (workspace.data == nullptr && job.workspace_bytes > 0) {
    workspace.data =
        allocate ? allocate(job.workspace_bytes) : from_pool.emplace(driver, job.workspace_bytes, stream).data();
  } else if (workspace.bytes < job.workspace_bytes) {
    refuse("gemm: `workspace` holds ", workspace.bytes, " bytes, but this call takes ", job.workspace_bytes,
           ". Pass that many, or leave it unset.");
  }
  job.run(workspace.data, stream);
}

}  // namespace tilery
