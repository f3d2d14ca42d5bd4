// What the lanes of a warp do together: shuffles, votes and elections.
#include <utility>

#include "emulator/instructions/meeting.h"

namespace tilery::emulator {
namespace {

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
  emit_meeting(d, concat("shfl ", static_cast<int>(mode)), members, {value},
               [=](Step& step, unsigned lane, const Meeting& meeting) {
                 const auto source =
                     source_lane(mode, static_cast<int>(lane), step[operand][lane], step[control][lane]);
                 const unsigned from = source.value_or(lane);
                 step[to][lane] = (meeting.arrived >> from & 1) != 0 ? meeting.values[from] : poison_bits;
                 step[in_range][lane] = source.has_value();
               });
}

void decode_vote(Decoder& d) {
  enum Vote : unsigned char { all, any, uniform, ballot };
  const int vote = d.require_any({"all", "any", "uni", "ballot"});
  d.require(vote == ballot ? "b32" : "pred");
  const Slot to = d.destination(vote == ballot ? b32 : pred);
  const Predicate predicate = d.predicate();
  emit_meeting(d, concat("vote ", vote), d.source(), predicate, [=](Step& step, unsigned lane, const Meeting& meeting) {
    Mask ayes = 0;
    for (unsigned voter = 0; voter < warp_lanes; ++voter) ayes |= (meeting.values[voter] & 1) << voter;
    const bool unanimous = ayes == meeting.arrived;
    step[to][lane] = vote == ballot ? ayes : vote == all ? unanimous : vote == any ? ayes != 0 : unanimous || ayes == 0;
  });
}

void decode_elect(Decoder& d) {
  const auto [leader, elected] = d.destination_pair();
  emit_meeting(d, "elect", d.source(), {}, [=](Step& step, unsigned lane, const Meeting& meeting) {
    step[leader][lane] = std::countr_zero(meeting.arrived);
    step[elected][lane] = std::cmp_equal(lane, std::countr_zero(meeting.arrived));
  });
}

}  // namespace

void add_warp_exchange(Opcodes& opcodes) {
  opcodes["shfl.sync"] = decode_shuffle;
  opcodes["vote.sync"] = decode_vote;
  opcodes["elect.sync"] = decode_elect;
  opcodes["bar.warp.sync"] = [](Decoder& d) {
    emit_meeting(d, "bar.warp", d.source(), {}, [](Step&, unsigned, Meeting&) {});
  };
}

}  // namespace tilery::emulator
