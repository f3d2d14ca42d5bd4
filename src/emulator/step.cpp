#include "emulator/step.h"

#include <utility>

namespace tilery::emulator {

std::uint32_t Step::uniform(Slot slot) {
  const Row& row = (*this)[slot];
  const auto value = static_cast<std::uint32_t>(row[std::countr_zero(lanes)]);
  for_each_lane([&](unsigned lane) {
    if (static_cast<std::uint32_t>(row[lane]) != value) fail(Fault::illegal, "an operand differs among the lanes.");
  });
  return value;
}

bool Step::converged() {
  const Mask members = warp.live;
  if (const Mask absent = members & ~present_; absent != 0) {
    wait([&] { return concat("lanes ", hex(absent), " of its warp"); });
    return false;
  }
  if ((members & ~lanes) != 0)
    fail(Fault::illegal, "lanes ", hex(members & ~lanes), " must take part, but their guard is false.");
  return true;
}

std::shared_ptr<AsyncCopy> Step::start_copy(decltype(AsyncCopy::stages) stages) {
  auto copy = std::make_shared<AsyncCopy>(AsyncCopy{.origin = origin, .stages = std::move(stages)});
  warp.release(copy->clock);
  ++progress.effects;
  timing.start(copy);
  return copy;
}

}  // namespace tilery::emulator
