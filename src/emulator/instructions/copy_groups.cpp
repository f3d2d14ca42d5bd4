#include "emulator/instructions/copy_groups.h"

#include <algorithm>
#include <utility>

namespace tilery::emulator {

namespace {

Epoch committed(const Step& step, const CopyGroups& groups) {
  Epoch most = 0;
  step.for_each_lane([&](unsigned lane) { most = std::max(most, groups.committed[lane]); });
  return most;
}

}  // namespace

void commit_group(const Step& step, CopyGroups& groups) {
  step.for_each_lane([&](unsigned lane) { ++groups.committed[lane]; });
}

Access next_in_group(Step& step, CopyGroups& groups, std::string_view what) {
  if (!groups.agent) groups.agent = step.warp.cta.cluster.add_agent(concat(what, " of ", step.warp.name()));
  return {.agent = *groups.agent,
          .epoch = committed(step, groups) + groups.arrivals + 1,
          .statement = step.origin.statement};
}

void add_to_group(const Step& step, CopyGroups& groups, Mask lanes, std::shared_ptr<AsyncCopy> copy) {
  const Epoch group = committed(step, groups) + 1;
  groups.members.push_back({.group = group, .epoch = group + groups.arrivals, .lanes = lanes, .copy = std::move(copy)});
}

void wait_for_groups(Step& step, CopyGroups& groups, Epoch latest, unsigned stages) {
  if (!groups.agent) return;
  const Epoch last = std::max(committed(step, groups), latest) - latest;
  Epoch known = last;
  for (const CopyGroups::Member& member : groups.members) {
    if (member.group > last) continue;
    if ((member.lanes & step.lanes) != 0 && member.copy->stages_done < stages)
      return step.wait([&] { return concat("the copies of group ", member.group); });
    known = std::max(known, member.epoch);
  }
  for (CopyGroups::Member& member : groups.members) {
    if (member.group > last) continue;
    member.waited |= (member.lanes & step.lanes) != 0;
    if (!member.waited) known = std::min(known, member.epoch - 1);
  }
  step.warp.clock.seen.raise(*groups.agent, known);
  std::erase_if(groups.members,
                [](const CopyGroups::Member& member) { return member.waited && member.copy->stages.empty(); });
}

}  // namespace tilery::emulator
