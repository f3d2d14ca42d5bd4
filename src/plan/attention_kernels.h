#pragma once

#include <vector>

#include "attention/sm90_config.h"
#include "plan/catalogue.h"

namespace tilery {

KernelSource attention_source(const AttentionConfig& config);

/// Both are for one type of the result.
KernelSource merge_parts_source(DType output);
KernelSource merge_pair_source(DType output);
KernelSource append_source();

/// The whole has every pair of head sizes with no rule, and with the usual head sizes every set of rules, and every
/// form of serving with every type.
std::vector<AttentionConfig> attention_configs(Coverage coverage);

/// Those, and the kernels that append and merge.
std::vector<KernelSource> attention_sources(Coverage coverage);

}  // namespace tilery
