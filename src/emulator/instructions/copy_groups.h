// commit_group and wait_group, which cp.async and TMA stores both have.
#pragma once

#include <string_view>

#include "emulator/step.h"

namespace tilery::emulator {

void commit_group(const Step& step, CopyGroups& groups);

/// The access of a copy that begins now, as it counts for whoever waits for its group.
Access next_in_group(Step& step, CopyGroups& groups, std::string_view what);
void add_to_group(const Step& step, CopyGroups& groups, Mask lanes, std::shared_ptr<AsyncCopy> copy);

/// Waits for `stages` stages of the copies in all but the `latest` groups. A copy is waited for only by its own lanes.
void wait_for_groups(Step& step, CopyGroups& groups, Epoch latest, unsigned stages);

}  // namespace tilery::emulator
