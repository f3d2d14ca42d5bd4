#pragma once

#include <memory>
#include <span>

#include "core/grouped_operands.h"
#include "ops/gpu_job.h"
#include "runtime/driver.h"
#include "tilery/moe.h"

namespace tilery {

/// Each refuses choices that no kernel can follow, in the name of `gemm`.
GpuJob grouped_job(const std::shared_ptr<Driver>& driver, const GroupedOperands& operands, const GemmChoices& choices);
GpuJob listed_job(const std::shared_ptr<Driver>& driver, std::span<const GemmOperands> groups,
                  const GemmChoices& choices);
GpuJob moe_job(const std::shared_ptr<Driver>& driver, const MoeOperands& operands, const GemmChoices& choices);

}  // namespace tilery
