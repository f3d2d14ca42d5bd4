// The checks of a grouped GEMM whose groups only the GPU knows. They refuse in the name of `gemm`.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/gemm_operands.h"
#include "gemm/config.h"
#include "ops/described_group.h"
#include "runtime/driver.h"
#include "tilery/device_groups.h"

namespace tilery {

/// The array, as bytes.
TensorView descriptions_view(const DeviceGroups& groups);
/// Likewise, if there is one.
std::optional<TensorView> imaginary_view(const DeviceGroups& groups);

/// Checks all but the descriptions, for a GPU or, if `driver` is null, for the CPU. Returns a group of their kind, with
/// made-up sizes and addresses.
GemmOperands validate_device_groups(const DeviceGroups& groups, const DeviceGroupOptions& options,
                                    const GemmChoices& choices, const Driver* driver);

/// Refuses a form in which an input would have to be decoded.
void check_route(const DeviceGroups& groups, BlackwellForm form, const GemmOperands& stand_in,
                 const GemmChoices& choices, const GpuDescription& gpu);

/// Refuses the first bad one of the host's copies. Returns their operands.
std::vector<GemmOperands> check_descriptions(std::span<const DescribedGroup> descriptions, const DeviceGroups& groups,
                                             const DeviceGroupOptions& options, const GemmChoices& choices,
                                             const Driver* driver);

}  // namespace tilery
