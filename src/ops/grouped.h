// What the Python binding and the trials need beyond the public API.
#pragma once

#include <span>
#include <string>

#include "ops/grouped_validate.h"
#include "ops/run_job.h"

namespace tilery {

/// `is_new` says that d holds nothing yet, so that rows past a count become 0.
void grouped_gemm(OperandRef a, OperandRef b, const GroupSizes& sizes, const TensorView& d,
                  const GroupedOptions& options, const GemmChoices& choices, const Allocate& allocate, bool is_new);
void grouped_gemm(std::span<const GemmGroup> groups, const GroupListOptions& options, const GemmChoices& choices,
                  const Allocate& allocate);

/// The kernel and its choices on one line.
std::string describe_grouped(OperandRef a, OperandRef b, const GroupSizes& sizes, const TensorView& d,
                             const GroupedOptions& options, const GemmChoices& choices);
std::string describe_grouped(std::span<const GemmGroup> groups, const GroupListOptions& options,
                             const GemmChoices& choices);

}  // namespace tilery
