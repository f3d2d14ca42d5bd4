// Ordering among the CTAs of a cluster, and among the grids of a stream.
#pragma once

#include "base.h"

namespace tilery::ptx {

/// Orders nothing by itself: a fence must publish whatever the other CTAs are to see.
TILERY_DEVICE void cluster_arrive_relaxed() { asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory"); }
TILERY_DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

/// Waits for all threads of the cluster that have not exited, and orders their accesses.
TILERY_DEVICE void sync_cluster() {
  asm volatile("barrier.cluster.arrive.release.aligned; barrier.cluster.wait.acquire.aligned;" ::: "memory");
}

/// The same place in the shared memory of a CTA of the cluster.
template <class T>
TILERY_DEVICE T* in_rank(T* shared, u32 rank) {
  T* remote;
  asm("mapa.u64 %0, %1, %2;" : "=l"(remote) : "l"(shared), "r"(rank));
  return remote;
}

/// Returns once the earlier grids of the stream have finished and their writes are visible.
TILERY_DEVICE void wait_for_earlier_grids() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
/// Lets the next grid take SMs as they fall free, and run up to its own wait.
TILERY_DEVICE void allow_next_grid() { asm volatile("griddepcontrol.launch_dependents;"); }

}  // namespace tilery::ptx
