#pragma once

#include "groups/params.h"
#include "ptx/narrow.cuh"
#include "ptx/thread.cuh"

namespace tilery {

/// Counts of up to 2^31 - 1, where sums stop.
template <int Count>
struct Tally {
  u32 of[Count];
};

enum class Join : unsigned char { sum, max };

template <Join How, int Count>
TILERY_DEVICE Tally<Count> join(Tally<Count> a, const Tally<Count>& b) {
#pragma unroll
  for (int i = 0; i < Count; ++i)
    a.of[i] = How == Join::max ? larger(a.of[i], b.of[i]) : smaller(a.of[i] + b.of[i], ~0U / 2);
  return a;
}

template <int Count>
struct Scanned {
  Tally<Count> before;  // Of the threads before this one.
  Tally<Count> all;
};

/// Lives in shared memory, and serves a whole CTA.
template <Join How, int Count>
class Scan {
 public:
  TILERY_DEVICE Scanned<Count> run(const Tally<Count>& mine) {
    const u32 lane = ptx::lane_index();
    const u32 warp = ptx::warp_index();
    const Tally<Count> in_warp = up_to_lane(mine);
    ptx::sync_cta();
    if (lane == warp_threads - 1) warps_[warp] = in_warp;
    ptx::sync_cta();
    Tally<Count> of_warp{};
    if (lane < ptx::thread_count() / warp_threads) of_warp = warps_[lane];
    const Tally<Count> warps = up_to_lane(of_warp);
    return {.before = join<How>(before(warps, warp, 1), before(in_warp, lane, 1)),
            .all = before(warps, warp_threads, 1)};
  }

 private:
  /// What the lane has that lies `distance` before `lane`, or nothing.
  TILERY_DEVICE static Tally<Count> before(Tally<Count> value, u32 lane, u32 distance) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const u32 word = ptx::from_lane(value.of[i], (lane - distance) % warp_threads);
      value.of[i] = lane >= distance ? word : 0;
    }
    return value;
  }

  TILERY_DEVICE static Tally<Count> up_to_lane(Tally<Count> value) {
#pragma unroll
    for (u32 distance = 1; distance < warp_threads; distance *= 2)
      value = join<How>(value, before(value, ptx::lane_index(), distance));
    return value;
  }

  Tally<Count> warps_[most_cta_threads / warp_threads];
};

}  // namespace tilery
