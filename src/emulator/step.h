#pragma once

#include <bit>
#include <string>

#include "emulator/memory.h"
#include "emulator/timing.h"

namespace tilery::emulator {

/// What the machine and the instructions that it runs have in common.
struct Progress {
  std::uint64_t effects = 0;  // Counts whatever might let a waiting warp go on.
  bool polls = false;         // The warp whose turn it is has read what may be a flag.
  bool timing_out = false;    // Waits that may give up do so now.
  bool explaining = false;    // Waits say what they are for.
  std::string reason;
};

/// One attempt at one instruction. An instruction that cannot go on calls `wait`, changes nothing, and is tried again.
class Step {
 public:
  Step(Warp& warp, const Instruction& instruction, Mask present, Timing& timing, Progress& progress)
      : warp(warp),
        origin{warp, instruction.statement},
        lanes(present),
        timing(timing),
        progress(progress),
        present_(present) {
    if (instruction.guard) lanes = where(*instruction.guard);
  }

  Row& operator[](Slot slot) { return warp.registers[slot]; }

  template <class Body>
  void for_each_lane(Body body) const {
    if (lanes == ~Mask{0}) {
      for (unsigned lane = 0; lane < warp_lanes; ++lane) body(lane);
    } else {
      for (Mask left = lanes; left != 0; left &= left - 1) body(static_cast<unsigned>(std::countr_zero(left)));
    }
  }

  /// destination = function(sources...), in each lane.
  template <class Function, class... Slots>
  void assign(Slot destination, const Function& function, Slots... sources) {
    Row* const rows = warp.registers.data();
    for_each_lane([&](unsigned lane) { rows[destination][lane] = function(rows[sources][lane]...); });
  }

  /// The executing lanes in which it holds.
  Mask where(Predicate predicate) {
    const Row& row = (*this)[predicate.slot];
    Mask set = 0;
    for_each_lane([&](unsigned lane) { set |= static_cast<Mask>(row[lane] & 1) << lane; });
    return predicate.negated ? lanes & ~set : set;
  }

  /// The executing lanes that hold the same as `lane`.
  Mask agreeing(Slot slot, unsigned lane) {
    const Row& row = (*this)[slot];
    Mask same = 0;
    for_each_lane([&](unsigned other) { same |= static_cast<Mask>(row[other] == row[lane]) << other; });
    return same;
  }

  /// The 32-bit value of an operand that must be the same in all lanes.
  std::uint32_t uniform(Slot slot);

  Pointer pointer(const Address& address, unsigned lane) {
    return Pointer{.space = address.space, .address = (*this)[address.base][lane] + address.offset}.resolved();
  }

  /// For an aligned instruction, which all live lanes must execute together. If false, it has called `wait`.
  bool converged();

  template <class Reason>
  void wait(Reason reason) {
    waits = true;
    if (progress.explaining) progress.reason = reason();
  }

  template <class... Parts>
  [[noreturn]] void fail(Fault kind, const Parts&... parts) const {
    fault(origin, kind, concat(parts...));
  }

  /// Begins a copy that knows what the warp knows now.
  std::shared_ptr<AsyncCopy> start_copy(decltype(AsyncCopy::stages) stages);

  Warp& warp;
  const Origin origin;
  Mask lanes;  // Those at this instruction whose guard holds.
  Timing& timing;
  Progress& progress;
  bool waits = false;
  std::optional<std::uint32_t> jump_to_statement;
  std::uint64_t cost = 1;  // Towards the budget: about the time that it takes here, in simple instructions.

 private:
  Mask present_;
};

}  // namespace tilery::emulator
