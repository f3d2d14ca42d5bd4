#include "trial/timing.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

namespace tilery {
namespace {

constexpr double cycled_bytes = 200e6;
constexpr double max_sets = 256;
constexpr double graph_us = 3000;
constexpr double shortest_call_us = 1;  // Keeps the graph finite when a call launches nothing.
constexpr int replays = 15;
constexpr int warm_up_replays = 4;
constexpr int race_turns = 7;
constexpr double wall_budget_us = 200'000;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

int timing_sets(double set_bytes) {
  return static_cast<int>(std::min(std::floor(cycled_bytes / set_bytes) + 1, max_sets));
}

std::optional<double> graph_time_us(Driver& driver, int sets, const std::function<void(int set, Stream)>& enqueue) {
  const auto replay = [&](int cycles, int times) {
    return driver.time_us(
        [&](Stream stream) {
          for (int call = 0; call < cycles * sets; ++call) enqueue(call % sets, stream);
        },
        times);
  };
  const std::vector<double> one_cycle_us = replay(1, 2);
  if (one_cycle_us.empty()) return std::nullopt;
  const auto cycles = static_cast<int>(std::ceil(graph_us / std::max(one_cycle_us.back(), sets * shortest_call_us)));
  const std::vector<double> times_us = replay(cycles, replays);
  return median({times_us.begin() + warm_up_replays, times_us.end()}) / (cycles * sets);
}

std::vector<double> race_us(Driver& driver, std::size_t contenders, int sets,
                            const std::function<void(std::size_t contender, int set, Stream)>& enqueue) {
  // The GPU idles while a graph is captured, so the first replay only wakes it.
  const auto call_us = [&](std::size_t contender, int cycles) {
    const auto record = [&](Stream stream) {
      for (int call = 0; call < cycles * sets; ++call) enqueue(contender, call % sets, stream);
    };
    return driver.time_us(record, 2).at(1) / (cycles * sets);
  };
  // The same for everyone, as the clock falls in the course of a burst.
  const auto cycles = static_cast<int>(std::ceil(graph_us / (sets * std::max(call_us(0, 1), shortest_call_us))));

  std::vector<std::size_t> order(contenders);
  std::iota(order.begin(), order.end(), 0);
  std::mt19937 random;
  std::vector<std::vector<double>> samples_us(contenders);
  for (int turn = 0; turn < race_turns; ++turn) {
    std::ranges::shuffle(order, random);
    for (const std::size_t contender : order) samples_us[contender].push_back(call_us(contender, cycles));
  }
  std::vector<double> times_us(contenders);
  std::ranges::transform(samples_us, times_us.begin(), median);
  return times_us;
}

double wall_time_us(const std::function<void()>& call) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> times_us;
  double total_us = 0;
  while (times_us.size() < replays && total_us < wall_budget_us) {
    const auto start = Clock::now();
    call();
    times_us.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
    total_us += times_us.back();
  }
  return median(times_us);
}

std::optional<double> call_time_us(Driver* driver, double set_bytes, const std::function<void()>& add_set,
                                   const std::function<void(int set, Stream)>& call) {
  if (driver == nullptr) return wall_time_us([&] { call(0, nullptr); });
  if (driver->gpu().emulated) return std::nullopt;
  const int sets = timing_sets(set_bytes);
  for (int set = 1; set < sets; ++set) add_set();
  return graph_time_us(*driver, sets, call);
}

}  // namespace tilery
