// The hostile part: from the seed, decides who goes next and when asynchronous copies complete.
#pragma once

#include <memory>
#include <random>
#include <vector>

#include "emulator/state.h"

namespace tilery::emulator {

/// Runs what is left of a copy, ahead of its time.
void complete(AsyncCopy& copy);

class Timing {
 public:
  Timing(std::uint64_t seed, std::uint64_t clusters);

  /// The standard's distributions differ among libraries, and a seed must mean the same everywhere.
  std::uint64_t below(std::uint64_t limit) { return random_() % limit; }

  /// The cluster that starts `turn`-th: in order, in reverse or scattered.
  [[nodiscard]] std::uint64_t cluster_at(std::uint64_t turn) const;

  void start(const std::shared_ptr<AsyncCopy>& copy);
  /// Runs the stages that are due, and some others if no warp can go on. Says whether there were any.
  bool end_round(bool stalled);
  /// Completes what is left of the copies of a cluster that runs no further.
  void finish(const Cluster& cluster);

 private:
  enum class Completion : unsigned char { early, late, mixed };

  /// Runs stages until one has to wait. Says whether the copy is done.
  bool advance(AsyncCopy& copy);
  std::uint64_t delay_rounds();
  void forget_finished();

  std::mt19937_64 random_;
  Completion completion_;
  std::uint64_t clusters_;
  std::uint64_t first_cluster_ = 0;
  std::uint64_t cluster_step_ = 1;
  std::uint64_t round_ = 0;
  std::vector<std::shared_ptr<AsyncCopy>> pending_;
};

}  // namespace tilery::emulator
