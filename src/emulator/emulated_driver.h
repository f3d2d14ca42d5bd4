#pragma once

#include <memory>

#include "runtime/driver.h"
#include "tilery/emulator.h"

namespace tilery::emulator {

/// The options must be valid.
std::shared_ptr<Driver> make_emulated_driver(const EmulatorOptions& options);

}  // namespace tilery::emulator
