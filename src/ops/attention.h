// What the Python binding and the trials need beyond the public API.
#pragma once

#include <string>

#include "ops/run_job.h"
#include "tilery/attention.h"

namespace tilery {

inline constexpr const char* empty_attention_description = "no kernel, as the result is empty";

void attention(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& out,
               const AttentionOptions& options, const Allocate& allocate);

/// The kernel and its choices on one line.
std::string describe_attention(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& out,
                               const AttentionOptions& options);

}  // namespace tilery
