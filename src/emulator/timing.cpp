#include "emulator/timing.h"

#include <numeric>
#include <utility>

namespace tilery::emulator {
namespace {

// A late copy completes when nothing else can happen, or after this long, lest a loop that polls memory starve it.
constexpr std::uint64_t latest_rounds = 2000;

void run_stage(AsyncCopy& copy) {
  copy.stages.front()(copy);
  copy.stages.pop_front();
  ++copy.stages_done;
}

}  // namespace

void complete(AsyncCopy& copy) {
  while (!copy.stages.empty()) run_stage(copy);
}

// Seeds 0, 1 and 2 cover every kind of completion and of order; the first nine cover every pair.
Timing::Timing(std::uint64_t seed, std::uint64_t clusters)
    : random_(seed), completion_(static_cast<Completion>(seed % 3)), clusters_(clusters) {
  const std::uint64_t order = (seed % 3 + seed / 3) % 3;
  if (order == 1) first_cluster_ = cluster_step_ = clusters - 1;
  if (order == 2) {
    first_cluster_ = below(clusters);
    do cluster_step_ = 1 + below(clusters);
    while (std::gcd(cluster_step_, clusters) != 1);
  }
}

std::uint64_t Timing::cluster_at(std::uint64_t turn) const {
  return static_cast<std::uint64_t>((first_cluster_ + static_cast<__uint128_t>(turn) * cluster_step_) % clusters_);
}

std::uint64_t Timing::delay_rounds() {
  if (completion_ != Completion::mixed) return completion_ == Completion::early ? 0 : latest_rounds;
  const std::uint64_t kind = below(3);
  return kind == 0 ? 0 : kind == 1 ? 1 + below(16) : latest_rounds;
}

bool Timing::advance(AsyncCopy& copy) {
  while (!copy.stages.empty()) {
    const std::uint64_t delay = delay_rounds();
    copy.due_round = round_ + delay;
    if (delay > 0) return false;
    run_stage(copy);
  }
  return true;
}

void Timing::start(const std::shared_ptr<AsyncCopy>& copy) {
  if (!advance(*copy)) pending_.push_back(copy);
}

bool Timing::end_round(bool stalled) {
  ++round_;
  if (stalled && !pending_.empty()) {
    for (std::size_t left = 1 + pending_.size() / 8; left > 0; --left) pending_[below(pending_.size())]->due_round = 0;
  }
  bool any = false;
  for (const auto& copy : pending_) {
    if (copy->due_round > round_) continue;
    any = true;
    if (!copy->stages.empty()) run_stage(*copy);
    advance(*copy);
  }
  if (any) forget_finished();
  return any;
}

void Timing::finish(const Cluster& cluster) {
  for (const auto& copy : pending_) {
    if (&copy->origin.warp.cta.cluster == &cluster) complete(*copy);
  }
  forget_finished();
}

void Timing::forget_finished() {
  std::erase_if(pending_, [](const auto& copy) { return copy->stages.empty(); });
}

}  // namespace tilery::emulator
