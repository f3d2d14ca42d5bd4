// What the lanes of a warp do together: shuffles, votes and elections.
#include "emulator/step.h"

namespace tilery::emulator {
namespace {

/// Waits for every lane that an executing lane names.
bool members_met(Step& step, Slot members) {
  Mask all = 0;
  step.for_each_lane([&](unsigned lane) {
    const auto named = static_cast<Mask>(step[members][lane]);
    if ((named >> lane & 1) == 0)
      step.fail(Fault::illegal, "lane ", lane, " is not in its own member mask, ", hex(named), ".");
    all |= named;
  });
  return step.converged(all);
}

enum class Shuffle : unsigned char { up, down, butterfly, index };

/// The lane to read, or nothing if that is out of range.
std::optional<int> source_lane(Shuffle mode, int lane, std::uint64_t operand, std::uint64_t control) {
  const int offset = static_cast<int>(operand % warp_lanes);
  const int segment = static_cast<int>(control >> 8 & 31);
  const int bound = (lane & segment) | (static_cast<int>(control & 31) & ~segment);
  const int source = mode == Shuffle::up          ? lane - offset
                     : mode == Shuffle::down      ? lane + offset
                     : mode == Shuffle::butterfly ? lane ^ offset
                                                  : (lane & segment) | (offset & ~segment);
  return (mode == Shuffle::up ? source >= bound : source <= bound) ? std::optional(source) : std::nullopt;
}

void decode_shuffle(Decoder& d) {
  const auto mode = static_cast<Shuffle>(d.require_any({"up", "down", "bfly", "idx"}));
  d.require("b32");
  const auto [to, in_range] = d.destination_pair();
  const Slot value = d.source();
  const Slot operand = d.source();
  const Slot control = d.source();
  const Slot members = d.source();
  d.emit([=](Step& step) {
    if (!members_met(step, members)) return;
    const Row values = step[value];
    step.for_each_lane([&](unsigned lane) {
      const auto source = source_lane(mode, static_cast<int>(lane), step[operand][lane], step[control][lane]);
      const unsigned from = source.value_or(lane);
      step[to][lane] = (step.lanes >> from & 1) != 0 ? values[from] : poison_bits;
      step[in_range][lane] = source.has_value();
    });
  });
}

void decode_vote(Decoder& d) {
  enum Vote : unsigned char { all, any, uniform, ballot };
  const int vote = d.require_any({"all", "any", "uni", "ballot"});
  d.require(vote == ballot ? "b32" : "pred");
  const Slot to = d.destination();
  const Predicate predicate = d.predicate();
  const Slot members = d.source();
  d.emit([=](Step& step) {
    if (!members_met(step, members)) return;
    const Mask ayes = step.where(predicate);
    const auto count = [&](std::uint64_t named) -> Mask {
      const Mask voters = named & step.lanes;
      const Mask result = ayes & voters;
      if (vote == ballot) return result;
      return vote == all ? result == voters : vote == any ? result != 0 : result == 0 || result == voters;
    };
    step.assign(to, count, members);
  });
}

void decode_elect(Decoder& d) {
  const auto [leader, elected] = d.destination_pair();
  const Slot members = d.source();
  d.emit([=](Step& step) {
    if (!members_met(step, members)) return;
    step.for_each_lane([&](unsigned lane) {
      const unsigned lowest = std::countr_zero(static_cast<Mask>(step[members][lane]) & step.lanes);
      step[leader][lane] = lowest;
      step[elected][lane] = lane == lowest;
    });
  });
}

}  // namespace

void add_warp_exchange(Opcodes& opcodes) {
  opcodes["shfl.sync"] = decode_shuffle;
  opcodes["vote.sync"] = decode_vote;
  opcodes["elect.sync"] = decode_elect;
  opcodes["bar.warp.sync"] = [](Decoder& d) {
    d.emit([members = d.source()](Step& step) { members_met(step, members); });
  };
}

}  // namespace tilery::emulator
