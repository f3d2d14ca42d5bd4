#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "core/grouped_operands.h"
#include "runtime/driver.h"
#include "tilery/moe.h"

namespace tilery {

/// Work that is planned for a GPU, with its kernels loaded. It refers to the operands that it was made for.
struct GpuJob {
  std::size_t workspace_bytes = 0;  // At any alignment.
  std::function<std::string()> describe;
  std::function<void(void* workspace, Stream)> run;
};

/// Each refuses choices that no kernel can follow, in the name of `gemm`.
GpuJob grouped_job(const std::shared_ptr<Driver>& driver, const GroupedOperands& operands, const GemmChoices& choices);
GpuJob listed_job(const std::shared_ptr<Driver>& driver, std::span<const GemmOperands> groups,
                  const GemmChoices& choices);
GpuJob moe_job(const std::shared_ptr<Driver>& driver, const MoeOperands& operands, const GemmChoices& choices);

}  // namespace tilery
