#include "plan/group_timeline.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <utility>

#include "plan/timeline.h"

namespace tilery {

GroupTimeline group_timeline(std::span<const TableEntry> table, int workers) {
  using FreeAt = std::pair<std::int64_t, int>;  // A step and a worker.
  std::priority_queue<FreeAt, std::vector<FreeAt>, std::greater<>> next_free;
  for (int worker = 0; worker < workers; ++worker) next_free.emplace(0, worker);

  const auto most_spans = static_cast<std::size_t>(workers) * Timeline::max_tiles_per_sm;
  GroupTimeline result{.complete = table.size() <= most_spans};
  double all_steps = 0;
  for (const TableEntry& entry : table) {
    const auto [begin, worker] = next_free.top();
    const std::int64_t end = begin + entry.steps;
    next_free.pop();
    next_free.emplace(end, worker);
    if (result.spans.size() < most_spans)
      result.spans.push_back({worker, begin, end, static_cast<int>(entry.group), entry.part, entry.parts});
    result.steps = std::max(result.steps, end);
    all_steps += entry.steps;
  }
  if (result.steps > 0) result.busy_share = all_steps / static_cast<double>(result.steps) / workers;
  return result;
}

}  // namespace tilery
