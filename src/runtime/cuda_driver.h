#pragma once

#include <memory>

#include "runtime/driver.h"

namespace tilery {

/// The Driver of a real GPU, on its primary context. `index` is below `count_gpus()`. Its context, kernels and pool are
/// never given back, so make one for each GPU and keep it.
std::shared_ptr<Driver> make_cuda_driver(int index);

}  // namespace tilery
