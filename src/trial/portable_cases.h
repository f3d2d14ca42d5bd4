// The selftest's family `portable/`, which on any GPU but a Hopper is all of its GEMMs and its attention.
#pragma once

#include <vector>

#include "core/gpu.h"
#include "trial/attention_trial.h"
#include "trial/grouped_trial.h"
#include "trial/moe_trial.h"

namespace tilery {

/// The GPU that a device is, or acts as. Where there is none, an H100.
GpuDescription selftest_gpu(Device device);

/// Each takes the cases of a Hopper, and gives those of this GPU: the same if it is one, and those that are carried
/// over to the portable kernel. docs/selftest.md states the rules.
std::vector<GemmCase> cases_for(const GpuDescription& gpu, std::vector<GemmCase> hoppers);
std::vector<GroupedCase> cases_for(const GpuDescription& gpu, std::vector<GroupedCase> hoppers);
std::vector<AttentionCase> cases_for(const GpuDescription& gpu, std::vector<AttentionCase> hoppers);
/// A Hopper runs these only on its own kernels, so they keep their names.
std::vector<MoeCase> cases_for(const GpuDescription& gpu, std::vector<MoeCase> hoppers);

/// Cases that name each tile of the portable kernel with each kind of MMA, and its stages and schedules.
std::vector<GemmCase> portable_kernel_cases(const GpuDescription& gpu);

}  // namespace tilery
