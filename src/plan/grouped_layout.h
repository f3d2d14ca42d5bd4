// How the kernel sees the tensors that groups share.
#pragma once

#include <string_view>

#include "core/grouped_operands.h"
#include "plan/gemm_layout.h"
#include "plan/grouped_plan.h"

namespace tilery {

Axis axis_of(Split split);

/// The inputs of `layout` are those that the kernel takes, before any repacking. Refuses a decoded weight that would be
/// split.
GroupedProblem grouped_problem(const GroupedOperands& operands, const GemmLayout& layout,
                               const Preparation& preparation);

/// Of complex inputs, the one whose extent the groups do not share out.
Side input_to_expand(Split split);

/// The choices, with the precision and the interval that fp32 inputs get in a `gemm` like this one.
GemmChoices with_precision_of(const GemmProblem& model, GemmChoices choices, const GpuDescription& gpu);

/// Settles how fp32 inputs are multiplied. By default it is as for a batch of typical groups.
GroupedProblem with_precision(GroupedProblem problem, GemmChoices choices, const GpuDescription& gpu);

/// Why the tcgen05 or sm_120 kernels cannot take the groups, though they may take such a `gemm`. Empty if they can.
std::string_view blackwell_lack(const GroupedOperands& operands, const GpuDescription& gpu);

/// Adds the strides for the shift of schedule/groups.h to a layout in the kernel's terms: those of the inputs if K is
/// split, and otherwise those of c and d.
void add_shift_axis(GemmLayout& layout, const GroupedPlan& plan);

}  // namespace tilery
