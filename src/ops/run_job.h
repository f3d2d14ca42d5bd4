#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "core/text.h"
#include "ops/gpu_job.h"
#include "ops/renaming.h"
#include "runtime/driver.h"
#include "tilery/gemm.h"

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

struct JobFacts {
  std::size_t workspace_bytes = 0;
  std::string description = "float64 reference";
};

/// Of `plan(driver, validate(driver))`, which is not run. The CPU has no Driver and no job.
JobFacts job_facts(std::string_view operation, Device device, const auto& validate, const auto& plan) {
  return renamed({operation}, [&] {
    const std::shared_ptr<Driver> driver = driver_for(device);
    const auto operands = validate(driver.get());
    if (!driver) return JobFacts{};
    const GpuJob job = plan(driver, operands);
    return JobFacts{job.workspace_bytes, job.describe()};
  });
}

}  // namespace tilery
