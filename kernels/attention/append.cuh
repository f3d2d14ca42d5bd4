// Writes new keys and values into a cache, and turned queries into the workspace. Little goes through here, so all
// types are run-time values.
#pragma once

#include "attention/append_params.h"
#include "numbers/load.cuh"
#include "numbers/packed.cuh"
#include "parts/head_scales.cuh"
#include "parts/sequence_cursor.cuh"
#include "ptx/grid.cuh"

namespace tilery {

struct TokenPlace {
  u32 sequence;  // It may be none.
  int offset;
};

/// For a whole warp.
TILERY_DEVICE TokenPlace find_token(const AppendJob& job, u32 sequences, u32 token) {
  if (job.bounds.data == nullptr) {
    const auto [sequence, offset] = job.tokens.divide(token);
    return {sequence, static_cast<int>(offset)};
  }
  LaneRanges ranges;
  TILERY_ROLLED
  for (u32 first = 0;; first += warp_threads) {
    ranges.advance(job.bounds, first, sequences, static_cast<int>(job.tokens.divisor()));
    const u32 lane = ptx::count_ones(ptx::lanes_where(ranges.end <= token));
    if (lane < warp_threads) return {first + lane - 1, static_cast<int>(token - ptx::from_lane(ranges.begin, lane))};
  }
}

TILERY_DEVICE u32 round_to(DType type, float value) {
  const auto same = [&](int /*index*/) { return value; };
  if (type == bf16) return Packed<bf16, 1>::round(same).words[0];
  if (type == fp16) return Packed<fp16, 1>::round(same).words[0];
  if (type == DType::e4m3) return Packed<DType::e4m3, 1>::round(same).words[0];
  if (type == DType::e5m2) return Packed<DType::e5m2, 1>::round(same).words[0];
  return Packed<DType::int8, 1>::round(same).words[0];
}

/// One element, with what turning it takes. Making it waits for no load.
class NewElement {
 public:
  NewElement() = default;

  TILERY_DEVICE NewElement(const AppendParams& p, const AppendJob& job, const char* row, int column, int position)
      : turns_(column < 2 * job.pairs), is_second_(p.interleaved ? column % 2 == 1 : column >= job.pairs) {
    const int other = p.interleaved ? column ^ 1 : column + (is_second_ ? -job.pairs : job.pairs);
    const int pair = p.interleaved ? column / 2 : smaller(column, other);
    const auto of_table = [&](const HeadTensor& table) {
      return ptx::load_if(turns_, p.rotary_type == fp32, table.at(0, 0, position) + pair * table.column_stride_bytes);
    };
    own_ = ptx::load_or(0, column < job.columns ? size_bytes(job.from_type) : 0,
                        row + column * job.from.column_stride_bytes);
    other_ = ptx::load_if<2>(turns_, row + other * job.from.column_stride_bytes);
    cos_ = of_table(p.cos);
    sin_ = of_table(p.sin);
  }

  [[nodiscard]] TILERY_DEVICE u32 bits(const AppendParams& p, const AppendJob& job, float scale) const {
    const bool converts = job.from_type != job.to_type;
    if (!turns_ && !converts) return own_;
    float value = to_float(own_, job.from_type);
    const float across = to_float(other_, job.from_type) * to_float(sin_, p.rotary_type);
    if (turns_) value = ptx::fma(value, to_float(cos_, p.rotary_type), is_second_ ? across : -across);
    return round_to(job.to_type, !converts ? value : scale == 0 ? 0 : value / scale);
  }

 private:
  bool turns_;
  bool is_second_;
  u32 own_;
  u32 other_;
  u32 cos_;
  u32 sin_;
};

TILERY_DEVICE void append_tokens(const AppendParams& p) {
  constexpr int at_once = 4;
  ptx::allow_next_grid();
  ptx::wait_for_earlier_grids();
  const u32 warp = ptx::cta_index() * AppendParams::warps + ptx::warp_index();
  if (warp >= p.jobs[AppendParams::most_jobs - 1].end_warp) return;
  const int number = warp < p.jobs[0].end_warp ? 0 : warp < p.jobs[1].end_warp ? 1 : 2;
  const AppendJob& job = p.jobs[number];
  const Division split = job.heads.divide(warp - (number == 0 ? 0 : p.jobs[number - 1].end_warp));
  const auto head = static_cast<int>(split.remainder);
  const auto [sequence, offset] = find_token(job, p.sequences, split.quotient);
  if (sequence >= p.sequences) return;

  const auto index = static_cast<int>(sequence);
  const int origin = job.bounds.data != nullptr ? static_cast<int>(split.quotient) - offset : index;
  const float scale = scale_of(job.scale, index, head, head);
  const int cached = cached_tokens(p.cache, sequence, true);
  const int slot = cached + offset;
  if (job.is_cached && slot >= p.cache.capacity) return;
  const bool is_paged = job.is_cached && p.pages.table != nullptr;
  const PageSlot page = find_page(p.pages, index, slot, is_paged);
  const int position = smaller(job.advances ? slot : cached, p.last_position);
  TILERY_ROLLED
  for (auto first = static_cast<int>(ptx::lane_index()); first < job.columns; first += at_once * warp_threads) {
    NewElement elements[at_once];
#pragma unroll
    for (int i = 0; i < at_once; ++i)
      elements[i] = {p, job, job.from.at(origin, head, offset), first + i * warp_threads, position};
    char* const row = is_paged        ? job.to.at(static_cast<int>(page.page), head, static_cast<int>(page.slot))
                      : job.is_cached ? job.to.at(index, head, slot)
                                      : job.to.at(origin, head, offset);
#pragma unroll
    for (int i = 0; i < at_once; ++i) {
      const int column = first + i * warp_threads;
      const bool stores = (!is_paged || page.page < p.pages.count) && column < job.columns;
      const u32 bits = elements[i].bits(p, job, scale);
      ptx::store_if<1>(stores && size_bytes(job.to_type) == 1, row + column * job.to.column_stride_bytes, bits);
      ptx::store_if<2>(stores && size_bytes(job.to_type) == 2, row + column * job.to.column_stride_bytes, bits);
    }
  }
}

}  // namespace tilery
