// Running sums and maxima over the lanes of a warp.
#pragma once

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

/// What the lane has that lies `distance` before `lane`, or nothing.
template <int Count>
TILERY_DEVICE Tally<Count> before(Tally<Count> value, u32 lane, u32 distance) {
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    const u32 word = ptx::from_lane(value.of[i], (lane - distance) % warp_threads);
    value.of[i] = lane >= distance ? word : 0;
  }
  return value;
}

/// Right for the first `Lanes`.
template <Join How, u32 Lanes = warp_threads, int Count>
TILERY_DEVICE Tally<Count> up_to_lane(Tally<Count> value) {
#pragma unroll
  for (u32 distance = 1; distance < Lanes; distance *= 2)
    value = join<How>(value, before(value, ptx::lane_index(), distance));
  return value;
}

}  // namespace tilery
