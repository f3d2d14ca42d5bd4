#pragma once

#include <vector>

#include "attention/sm90_config.h"
#include "plan/catalogue.h"

namespace tilery {

KernelSource attention_source(const AttentionConfig& config);

/// The whole has every pair of head sizes with no rule, and every set of rules with the usual head sizes.
std::vector<AttentionConfig> attention_configs(Coverage coverage);

}  // namespace tilery
