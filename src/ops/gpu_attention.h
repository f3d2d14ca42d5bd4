#pragma once

#include <memory>

#include "core/attention_operands.h"
#include "ops/gpu_job.h"
#include "runtime/driver.h"

namespace tilery {

GpuJob attention_job(const std::shared_ptr<Driver>& driver, const AttentionOperands& operands);

}  // namespace tilery
