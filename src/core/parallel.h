#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <future>
#include <thread>
#include <vector>

namespace tilery {

/// Calls `body(task)` for each task below `count`, and passes on an exception. `work` is the rough cost of all tasks
/// in multiply-adds. When that would not pay for a thread, the tasks run in order on the caller's.
template <class Body>
void parallel_for(std::int64_t count, double work, const Body& body) {
  constexpr double work_per_thread = 1 << 20;
  static const double cores = std::thread::hardware_concurrency();
  const auto threads = static_cast<std::int64_t>(std::min({cores, work / work_per_thread, static_cast<double>(count)}));

  // Runs of neighbouring tasks keep the threads off each other's cache lines, and off the counter.
  const std::int64_t run = 1 + count / (64 * (threads + 1));
  std::atomic<std::int64_t> next = 0;
  const auto take_tasks = [&] {
    for (std::int64_t first = next.fetch_add(run); first < count; first = next.fetch_add(run)) {
      for (std::int64_t task = first; task < std::min(first + run, count); ++task) body(task);
    }
  };
  std::vector<std::future<void>> others;
  for (std::int64_t thread = 1; thread < threads; ++thread)
    others.push_back(std::async(std::launch::async, take_tasks));
  take_tasks();
  for (auto& other : others) other.get();
}

}  // namespace tilery
