// How long one call takes.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "runtime/driver.h"

namespace tilery {

/// How many sets of operands to cycle through, so that none is still in L2 when its turn comes again.
int timing_sets(double set_bytes);

/// The median over replays of a graph that cycles through the sets. Nothing if the Driver has no clock.
std::optional<double> graph_time_us(Driver& driver, int sets, const std::function<void(int set, Stream)>& enqueue);

/// The same for several contenders, on a Driver that has a clock. They take shuffled turns, since a GPU at its power
/// limit changes speed by a tenth within a second.
std::vector<double> race_us(Driver& driver, std::size_t contenders, int sets,
                            const std::function<void(std::size_t contender, int set, Stream)>& enqueue);

/// The median by the wall clock. A slow call is repeated less often.
double wall_time_us(const std::function<void()>& call);

/// By whichever of those clocks suits, and nothing in the emulator. `add_set` makes one more set of operands, beside
/// set 0.
std::optional<double> call_time_us(Driver* driver, double set_bytes, const std::function<void()>& add_set,
                                   const std::function<void(int set, Stream)>& call);

}  // namespace tilery
