// `with` blocks as Emulations. Generators end their blocks in any order, on any thread or never, and an Emulation
// allows none of that.
#pragma once

#include <memory>

#include "tilery/emulator.h"

namespace tilery::python {

/// The thread holds on to the emulator until it leaves it, or ends.
void enter_emulation(std::shared_ptr<const Emulator> emulator);
/// Ends this thread's latest entry into `emulator`. Throws Error if there is none.
void leave_emulation(const std::shared_ptr<const Emulator>& emulator);

}  // namespace tilery::python
