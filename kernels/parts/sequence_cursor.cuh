// Finds the sequence that a piece of work belongs to, where only the GPU knows their lengths.
#pragma once

#include "parts/cache.cuh"
#include "parts/lane_scan.cuh"

namespace tilery {

/// For a whole warp: the ranges that a vector of bounds gives, one in each lane. Range i ends at bound i, or after the
/// last of them at the end of the tokens. Each bound is first brought between the one before it and that end.
struct LaneRanges {
  static constexpr u32 last_lane = warp_threads - 1;

  /// To those from `first` on, which follow these.
  TILERY_DEVICE void advance(const StridedVector& bounds, u32 first, u32 sequences, int tokens) {
    const u32 index = first + ptx::lane_index();
    const int bound =
        index <= sequences ? *reinterpret_cast<const int*>(bounds.data + index * bounds.stride_bytes) : tokens;
    const u32 start = ptx::from_lane(end, last_lane);
    const auto clamped = static_cast<u32>(larger(smaller(bound, tokens), static_cast<int>(start)));
    const Tally<1> ends = up_to_lane<Join::max>(Tally<1>{clamped});
    begin = larger(start, before(ends, ptx::lane_index(), 1).of[0]);
    end = ends.of[0];
  }

  [[nodiscard]] TILERY_DEVICE int size() const { return static_cast<int>(end - begin); }

  u32 begin = 0;
  u32 end = 0;
};

/// What each lane keeps of a cursor.
struct CursorPlace {
  u32 next = 0;
  LaneRanges q;
  LaneRanges kv;
  int cached = 0;
  u32 work_end = 0;
};

/// For a whole warp, which holds a sequence in each lane and moves on as the work does. What lies before the first
/// sequence and after the last counts as two more, which have no keys. `size(sequence)` is how much work each has.
template <bool Serves>
class SequenceCursor {
 public:
  struct Found {
    Sequence first;
    u32 count;   // Of sequences like it. None, past the last.
    u32 offset;  // In their work.
  };

  TILERY_DEVICE SequenceCursor(const SequenceParams& p, CursorPlace& place) : p_(p), at_(place) {}

  /// Unless it has been rewound, `position` is not less than the one before.
  template <class Size>
  TILERY_DEVICE Found find(u32 position, Size size) {
    if (p_.are_alike()) {
      const Sequence first{.queries = p_.queries, .keys = p_.keys};
      at_.work_end = p_.count * size(first);
      return {.first = first, .count = position < at_.work_end ? p_.count : 0, .offset = position};
    }
    TILERY_ROLLED
    while (position >= work() && at_.next < p_.count + 2) advance(size);
    if (position >= work()) return {};
    const u32 lane = ptx::count_ones(ptx::lanes_where(at_.work_end <= position));
    const auto of_lane = [&](int value) { return static_cast<int>(ptx::from_lane(static_cast<u32>(value), lane)); };
    const Sequence own = mine();
    const Sequence found{of_lane(own.index), of_lane(own.queries), of_lane(own.keys), of_lane(own.q_origin),
                         of_lane(own.kv_origin)};
    return {.first = found, .count = 1, .offset = position + size(found) - ptx::from_lane(at_.work_end, lane)};
  }

  /// Of all sequences, once a position was past them.
  [[nodiscard]] TILERY_DEVICE u32 work() const { return ptx::from_lane(at_.work_end, LaneRanges::last_lane); }

  TILERY_DEVICE void rewind() {
    if (at_.next <= warp_threads) return;
    at_.next = at_.work_end = 0;
    at_.q = at_.kv = {};
  }

 private:
  [[nodiscard]] TILERY_DEVICE bool has_q_bounds() const { return !Serves || p_.q_bounds.data != nullptr; }
  [[nodiscard]] TILERY_DEVICE bool has_kv_bounds() const { return !Serves || p_.kv_bounds.data != nullptr; }
  [[nodiscard]] TILERY_DEVICE u32 index() const { return at_.next - warp_threads + ptx::lane_index() - 1; }

  template <class Size>
  TILERY_DEVICE void advance(Size size) {
    const u32 first = at_.next;
    at_.next += warp_threads;
    if constexpr (Serves) at_.cached = cached_tokens(p_.cache, index(), index() < p_.count);
    if (has_q_bounds()) at_.q.advance(p_.q_bounds, first, p_.count, p_.queries);
    if (has_kv_bounds()) at_.kv.advance(p_.kv_bounds, first, p_.count, p_.keys);
    at_.work_end = work() + up_to_lane<Join::sum>(Tally<1>{size(mine())}).of[0];
  }

  [[nodiscard]] TILERY_DEVICE Sequence mine() const {
    const bool exists = index() < p_.count;
    const int number = exists ? static_cast<int>(index()) : -1;
    const bool bounds_are_new = Serves && p_.bounds_are_new;
    const bool has_range = has_kv_bounds() && !bounds_are_new;
    int keys = has_range ? at_.kv.size() : p_.cache.capacity;
    if constexpr (Serves)
      keys = smaller(smaller(keys, p_.cache.capacity), at_.cached + (bounds_are_new ? at_.kv.size() : p_.new_keys));
    return {.index = number,
            .queries = has_q_bounds() ? at_.q.size()
                       : exists       ? p_.queries
                                      : 0,
            .keys = exists ? keys : 0,
            .q_origin = has_q_bounds() ? static_cast<int>(at_.q.begin) : number,
            .kv_origin = has_range ? static_cast<int>(at_.kv.begin) : number};
  }

  const SequenceParams& p_;
  CursorPlace& at_;
};

}  // namespace tilery
