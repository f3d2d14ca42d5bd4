#pragma once

#include <string_view>
#include <vector>

#include "attention/config.h"
#include "plan/catalogue.h"

namespace tilery {

std::string_view attention_kernel_name(const AttentionConfig& config);
KernelSource attention_source(const AttentionConfig& config);

/// Both are for one type of the result.
KernelSource merge_parts_source(DType output);
KernelSource merge_pair_source(DType output);
KernelSource append_source();

/// The whole has every pair of head sizes with no rule, and with the usual head sizes every set of rules, and every
/// form of serving with every type. A Hopper has those of both kernels.
std::vector<AttentionConfig> attention_configs(Coverage coverage, const GpuDescription& gpu);

/// Those, and the kernels that append and merge.
std::vector<KernelSource> attention_sources(Coverage coverage, const GpuDescription& gpu);

}  // namespace tilery
