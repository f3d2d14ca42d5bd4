// Finds out which kernels calls need, by letting them go as far as their launches.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "runtime/driver.h"

namespace tilery {

/// While `calls` runs, this thread's operations on the device are validated and planned for `driver`'s GPU as usual,
/// but compile and launch nothing, so their results stay unwritten. Gives what they would have loaded, each once.
std::vector<KernelSource> rehearse(Device device, std::shared_ptr<Driver> driver, const std::function<void()>& calls);

}  // namespace tilery
