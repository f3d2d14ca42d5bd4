// Between a GroupDescription and the tensors that it stands for.
#pragma once

#include "plan/gemm_layout.h"
#include "tilery/device_groups.h"
#include "tilery/grouped.h"

namespace tilery {

/// Whether its blocks are those of NVFP4 or MX, whose scales the tensor cores apply.
bool has_short_blocks(const GroupInput& input);

/// What each K must be a multiple of, for inputs of these types to be read in place.
int k_multiple(DType a, DType b);

/// Whether the inputs go through the workspace, where they are split or expanded.
bool copies_inputs(const DeviceGroups& groups, const GemmChoices& choices);

/// The host's copy of all that is said of one group.
struct DescribedGroup : GroupDescription {
  ImaginaryDescription imaginary{};
};

/// The layout is in the caller's terms.
GroupDescription description(const GemmOperands& operands, const GemmLayout& layout);

/// What a kernel touches for this description, whose sizes must be in range. Nothing else is checked.
GemmGroup tensors_of(const DescribedGroup& group, const DeviceGroups& common);

}  // namespace tilery
