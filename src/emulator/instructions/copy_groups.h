// commit_group and wait_group, which cp.async and TMA stores both have.
#pragma once

#include <bit>
#include <string_view>

#include "emulator/step.h"

namespace tilery::emulator {

void commit_group(const Step& step, CopyGroups& groups);

/// Lanes that have diverged may meet at a copy in different rounds of a loop, and so with different groups open. This
/// calls `body` once for each such set, which is then the step's lanes.
template <class Body>
void for_each_open_group(Step& step, const CopyGroups& groups, const Body& body) {
  const Mask all = step.lanes;
  for (Mask left = all; left != 0; left &= ~step.lanes) {
    const Epoch first = groups.committed[std::countr_zero(left)];
    Mask same = 0;
    step.lanes = left;
    step.for_each_lane([&](unsigned lane) { same |= static_cast<Mask>(groups.committed[lane] == first) << lane; });
    step.lanes = same;
    body(step);
  }
  step.lanes = all;
}

/// The access of a copy that begins now, as it counts for whoever waits for its group.
Access next_in_group(Step& step, CopyGroups& groups, std::string_view what);
void add_to_group(const Step& step, CopyGroups& groups, Mask lanes, std::shared_ptr<AsyncCopy> copy);

/// Waits for `stages` stages of the copies in all but the `latest` groups. A copy is waited for only by its own lanes.
void wait_for_groups(Step& step, CopyGroups& groups, Epoch latest, unsigned stages);

}  // namespace tilery::emulator
