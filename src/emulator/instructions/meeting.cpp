#include "emulator/instructions/meeting.h"

#include <utility>

namespace tilery::emulator {
namespace {

Mask absent(const Warp& warp, const Meeting& meeting) { return meeting.members & warp.live & ~meeting.arrived; }

std::shared_ptr<Meeting> open_meeting(const Warp& warp, std::string_view kind, Mask members, unsigned lane) {
  for (const std::shared_ptr<Meeting>& meeting : warp.meetings) {
    if (meeting && (absent(warp, *meeting) >> lane & 1) != 0 && meeting->members == members && meeting->kind == kind)
      return meeting;
  }
  return std::make_shared<Meeting>(Meeting{.kind = std::string(kind), .members = members});
}

}  // namespace

void emit_meeting(Decoder& d, std::string kind, std::optional<Slot> members, Predicate value,
                  std::function<void(Step&, unsigned lane, Meeting&)> then) {
  d.emit([=, kind = std::move(kind)](Step& step) {
    std::shared_ptr<Meeting> meeting;
    step.for_each_lane([&](unsigned lane) {
      const Mask named = members ? static_cast<Mask>(step[*members][lane]) : ~Mask{0};
      if ((named >> lane & 1) == 0)
        step.fail(Fault::illegal, "lane ", lane, " is not in its own member mask, ", hex(named), ".");
      if (!meeting || meeting->members != named) meeting = open_meeting(step.warp, kind, named, lane);
      meeting->arrived |= 1U << lane;
      meeting->values[lane] = step[value.slot][lane] ^ (value.negated ? 1 : 0);
      step.warp.meetings[lane] = meeting;
    });
  });
  d.emit([then = std::move(then)](Step& step) {
    Mask missing = 0;
    step.for_each_lane([&](unsigned lane) { missing |= absent(step.warp, *step.warp.meetings[lane]); });
    if (missing != 0) return step.wait([&] { return concat("lanes ", hex(missing), " of its warp"); });
    step.for_each_lane([&](unsigned lane) { then(step, lane, *step.warp.meetings[lane]); });
  });
}

}  // namespace tilery::emulator
