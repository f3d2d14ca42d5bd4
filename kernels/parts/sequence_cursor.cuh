// Finds the tile that a ticket stands for, where only the GPU knows the lengths of the sequences.
#pragma once

#include "parts/attention_params.h"
#include "parts/lane_scan.cuh"

namespace tilery {

/// For a whole warp, which holds a sequence in each lane and moves on as the tickets grow. What lies before the first
/// sequence and after the last counts as two more, which have no keys.
class SequenceCursor {
 public:
  TILERY_DEVICE explicit SequenceCursor(const AttentionParams& p) : order_(p.order), p_(p.sequences) {}

  TILERY_DEVICE AttentionTile find(u32 ticket) {
    Sequence first{.queries = p_.queries, .keys = p_.keys};
    u32 count = p_.count;
    if (p_.q_bounds.data == nullptr) {
      tiles_end_ = count * tiles_of(first.queries);
    } else {
      TILERY_ROLLED
      while (ticket >= tiles() && next_ < p_.count + 2) advance();
    }
    if (ticket >= tiles()) return {};
    if (p_.q_bounds.data != nullptr) {
      const u32 lane = ptx::count_ones(ptx::lanes_where(tiles_end_ <= ticket));
      first = sequence_in(lane);
      ticket -= ptx::from_lane(tiles_end_, lane) - tiles_of(first.queries);
      count = 1;
    }
    return order_.tile(ticket, first, count);
  }

  /// Of all sequences, once a ticket was past them.
  [[nodiscard]] TILERY_DEVICE u32 tiles() const { return ptx::from_lane(tiles_end_, last_lane); }

 private:
  static constexpr u32 last_lane = warp_threads - 1;

  struct Range {
    u32 begin = 0;
    u32 end = 0;
  };

  [[nodiscard]] TILERY_DEVICE u32 tiles_of(int queries) const {
    return order_.kv_heads * order_.tiles_per_kv_head(queries);
  }

  TILERY_DEVICE void advance() {
    q_ = next_range(q_, p_.q_bounds, p_.queries);
    kv_ = next_range(kv_, p_.kv_bounds, p_.keys);
    tiles_end_ = tiles() + up_to_lane<Join::sum>(Tally<1>{tiles_of(static_cast<int>(q_.end - q_.begin))}).of[0];
    next_ += warp_threads;
  }

  [[nodiscard]] TILERY_DEVICE Range next_range(Range last, const StridedVector& bounds, int tokens) const {
    const u32 index = next_ + ptx::lane_index();
    const int bound =
        index <= p_.count ? *reinterpret_cast<const int*>(bounds.data + index * bounds.stride_bytes) : tokens;
    const u32 start = ptx::from_lane(last.end, last_lane);
    const auto clamped = static_cast<u32>(larger(smaller(bound, tokens), static_cast<int>(start)));
    const Tally<1> end = up_to_lane<Join::max>(Tally<1>{clamped});
    return {.begin = larger(start, before(end, ptx::lane_index(), 1).of[0]), .end = end.of[0]};
  }

  [[nodiscard]] TILERY_DEVICE Sequence sequence_in(u32 lane) const {
    const auto of_lane = [&](u32 value) { return static_cast<int>(ptx::from_lane(value, lane)); };
    const u32 index = next_ - warp_threads + lane - 1;
    const int keys = of_lane(kv_.end - kv_.begin);
    return {.index = index < p_.count ? static_cast<int>(index) : -1,
            .queries = of_lane(q_.end - q_.begin),
            .keys = index < p_.count ? keys : 0,
            .q_origin = of_lane(q_.begin),
            .kv_origin = of_lane(kv_.begin)};
  }

  const AttentionOrder& order_;
  const SequenceParams& p_;
  u32 next_ = 0;
  Range q_;
  Range kv_;
  u32 tiles_end_ = 0;
};

}  // namespace tilery
