// What the Python binding and the trials need beyond the public API.
#pragma once

#include <span>
#include <string>

#include "ops/grouped_validate.h"
#include "ops/run_job.h"
#include "tilery/device_groups.h"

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
std::string describe_grouped(const DeviceGroups& groups, const DeviceGroupOptions& options, const GemmChoices& choices);

/// Those of the group as a GEMM of its own.
GemmOptions options_of(const GemmGroup& group, const GroupListOptions& options);

/// Refuses a result that overlaps a tensor of another group.
void check_groups_apart(std::span<const GemmGroup> groups, std::span<const GemmOperands> operands);

}  // namespace tilery
