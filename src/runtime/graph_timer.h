#pragma once

#include <functional>
#include <vector>

#include "tilery/tensor.h"

namespace tilery {

/// `Driver::time_us` in the current context. It first waits for the default stream.
std::vector<double> time_graph_us(const std::function<void(Stream)>& enqueue, int replays);

}  // namespace tilery
