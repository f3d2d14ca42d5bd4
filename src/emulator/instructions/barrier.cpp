// The CTA's named barriers, the cluster's barrier, and fences.
#include <utility>

#include "emulator/instructions/meeting.h"

namespace tilery::emulator {
namespace {

NamedBarrier& named_barrier(Step& step, Slot id) {
  const std::uint32_t index = step.uniform(id);
  if (index >= step.warp.cta.barriers.size()) step.fail(Fault::illegal, "there is no barrier ", index, ".");
  return step.warp.cta.barriers[index];
}

void arrive(Step& step, NamedBarrier& barrier, std::optional<unsigned> threads, bool waits) {
  const unsigned all = step.warp.cta.live_warps * warp_lanes;
  if (threads && (*threads == 0 || *threads % warp_lanes != 0))
    step.fail(Fault::illegal, "a barrier counts whole warps, not ", *threads, " threads.");
  if (barrier.arrived_threads > 0 && barrier.expected_threads.value_or(all) != threads.value_or(all)) {
    step.fail(Fault::illegal, "its thread count differs from that of the warps that are already at this barrier.");
  }
  barrier.expected_threads = threads;
  barrier.arrived_threads += warp_lanes;
  step.warp.release(barrier.clock);
  step.warp.at_barrier = waits;
  if (waits) barrier.waiting.push_back(&step.warp);
  ++step.progress.effects;
  settle(step.warp.cta, barrier);
}

void decode_named_barrier(Decoder& d) {
  d.take("cta");
  d.take("aligned");
  const bool waits = d.require_any({"arrive", "sync"}) == 1;
  const Slot id = d.source();
  const std::optional<Slot> count = !waits || d.operands_left() > 0 ? std::optional(d.source()) : std::nullopt;
  emit_meeting(
      d, waits ? "barrier.sync" : "barrier.arrive", {}, {}, [=](Step& step, unsigned /*lane*/, Meeting& meeting) {
        if (std::exchange(meeting.acted, true)) return;
        arrive(step, named_barrier(step, id), count ? std::optional(step.uniform(*count)) : std::nullopt, waits);
      });
  if (!waits) return;
  d.emit([=](Step& step) {
    if (!step.warp.at_barrier) return;
    step.wait([&] {
      const NamedBarrier& barrier = named_barrier(step, id);
      return concat("barrier ", step.uniform(id), ", which ", barrier.arrived_threads, " of ",
                    barrier.expected_threads.value_or(step.warp.cta.live_warps * warp_lanes), " threads have reached");
    });
  });
}

void decode_cluster_arrive(Decoder& d) {
  const bool relaxed = d.take_any({"release", "relaxed"}) == 1;
  const bool aligned = d.take("aligned");
  d.emit([=](Step& step) {
    if (aligned && !step.converged()) return;
    Warp& warp = step.warp;
    Cluster& cluster = warp.cta.cluster;
    step.for_each_lane([&](unsigned lane) {
      if (warp.cluster_arrivals[lane]++ > cluster.phases_done)
        step.fail(Fault::illegal, "it arrives again before the phase has ended.");
    });
    warp.owe_cluster_wait |= step.lanes;
    warp.arrive(cluster.gathered, relaxed);
    cluster.threads_to_arrive -= std::popcount(step.lanes);
    ++step.progress.effects;
    settle_cluster_barrier(cluster);
  });
}

void decode_cluster_wait(Decoder& d) {
  d.take("acquire");
  const bool aligned = d.take("aligned");
  d.emit([=](Step& step) {
    if (aligned && !step.converged()) return;
    const Cluster& cluster = step.warp.cta.cluster;
    if ((step.lanes & ~step.warp.owe_cluster_wait) != 0) step.fail(Fault::illegal, "it waits without having arrived.");
    bool passed = true;
    step.for_each_lane([&](unsigned lane) { passed &= step.warp.cluster_arrivals[lane] <= cluster.phases_done; });
    if (!passed)
      return step.wait([&] {
        return concat("the cluster barrier, which ", cluster.threads_to_arrive, " threads have yet to reach");
      });
    step.warp.owe_cluster_wait &= ~step.lanes;
    step.warp.clock.join(cluster.of_phases_done);
  });
}

void decode_fence(Decoder& d) {
  if (d.take("mbarrier_init")) d.require("release");
  d.take_any({"sc", "acq_rel"});
  d.require_any({"cta", "cluster", "gpu", "sys", "gl"});
  d.emit([](Step& step) { step.warp.release(step.warp.at_last_fence); });
}

void decode_proxy_fence(Decoder& d) {
  const bool covers_shared = d.space() != Space::global;
  d.emit([=](Step& step) {
    if (!covers_shared) return;
    Clock& clock = step.warp.clock;
    clock.fenced.join(clock.seen);
    clock.seen.raise(step.warp.agent, clock.seen[step.warp.agent] + 1);  // Later writes need a fence of their own.
  });
}

}  // namespace

void add_barrier(Opcodes& opcodes) {
  opcodes["bar"] = decode_named_barrier;
  opcodes["barrier"] = decode_named_barrier;
  opcodes["barrier.cluster.arrive"] = decode_cluster_arrive;
  opcodes["barrier.cluster.wait"] = decode_cluster_wait;
  opcodes["fence"] = decode_fence;
  opcodes["membar"] = decode_fence;
  opcodes["fence.proxy.async"] = decode_proxy_fence;
}

}  // namespace tilery::emulator
