// The checks of a grouped GEMM whose groups lie in common tensors. They refuse in the name of `gemm`.
#pragma once

#include "core/grouped_operands.h"
#include "ops/gemm_validate.h"
#include "runtime/driver.h"
#include "tilery/grouped.h"

namespace tilery {

Dims grouped_result_shape(OperandRef a, OperandRef b, const GroupSizes& sizes, Activation activation);

/// Those that apply to all groups.
GemmOptions options_of(const GroupedOptions& options);

/// Checks all but the sizes' values, for the CPU if `driver` is null. A GPU's limits on the matrices depend on its
/// route, so `validate_gemm_for_gpu` has yet to follow.
GroupedOperands validate_grouped(OperandRef a, OperandRef b, const GroupSizes& sizes, const TensorView& d,
                                 const GroupedOptions& options, const GemmChoices& choices, const Driver* driver);

/// Refuses the first size that would be clamped.
void check_group_sizes(const GroupedOperands& operands, Driver* driver, Stream stream);

/// Refuses the wide inputs that a GPU takes only in a list. `validate_grouped` does so if it has a driver.
void check_wide_groups(const GroupedOperands& operands, const GemmChoices& choices);

/// Refuses a type that the result of `gemm` may have, but not that of a group.
void check_grouped_result(const TensorView& d);

}  // namespace tilery
