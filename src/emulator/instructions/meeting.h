// Instructions such as shfl.sync wait for the lanes in their member mask. Those may be in other branches, at other
// copies of the same instruction, so the lanes first sign in at a meeting and then wait for it to fill.
#pragma once

#include <functional>

#include "emulator/step.h"

namespace tilery::emulator {

/// `kind` tells apart the instructions that cannot meet each other. Each lane brings its `value`. Without `members`
/// the whole warp meets. Once all are there, `then` runs for each lane.
void emit_meeting(Decoder& d, std::string kind, std::optional<Slot> members, Predicate value,
                  std::function<void(Step&, unsigned lane, Meeting&)> then);

}  // namespace tilery::emulator
