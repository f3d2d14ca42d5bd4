// Which part of the matrices a thread has, and whom it shares it with.
#pragma once

#include "convert/interleaved.h"
#include "convert/quantize_params.h"
#include "ptx/narrow.cuh"
#include "ptx/thread.cuh"
#include "schedule/digits.h"

namespace tilery {

struct Place {
  u32 matrix;
  u32 row;
  u32 column;
};

TILERY_DEVICE char* address_in(const StridedMatrices& matrices, const BatchShape& batch, Place place) {
  return matrices.data + batch.offset(place.matrix, matrices.batch_stride_bytes) +
         place.row * matrices.row_stride_bytes + place.column * matrices.column_stride_bytes;
}

/// For scales of either layout.
TILERY_DEVICE char* address_in(const StridedMatrices& scales, const BatchShape& batch, Place place, bool is_interleaved,
                               int element_bytes) {
  const Place tile{place.matrix, place.row / interleaved::tile_rows, place.column / interleaved::tile_columns};
  const u32 in_tile = is_interleaved ? interleaved::offset_in_tile(place.row, place.column) : 0;
  return address_in(scales, batch, is_interleaved ? tile : place) + in_tile * element_bytes;
}

/// The threads of a patch.
struct Team {
  TILERY_DEVICE Team(const ConvertParams& p, bool shares_patches) : threads(p.team_threads.divisor()) {
    const auto [team_in_cta, thread] = p.team_threads.divide(ptx::thread_index());
    u64 number = u64{ptx::cta_index()} * p.cta_teams + team_in_cta;
    const bool exists = number < p.teams;
    member = thread;
    share = shares_patches ? take_digit(number, p.shares) : 0;
    patch = static_cast<u32>(number);
    across = take_digit(number, p.patches_across);
    down = take_digit(number, p.patches_down);
    first = {static_cast<u32>(number), down * p.patch_rows, across * p.patch_columns};
    row_end = smaller(first.row + p.patch_rows, p.rows);
    column_end = exists ? smaller(first.column + p.patch_columns, p.columns) : 0;
    leads = exists && member == 0;
  }

  /// For all of the CTA. Each value becomes the greatest in the team, or in the warp if that is smaller.
  template <int Count>
  TILERY_DEVICE void maximise_in_warp(u32 (&values)[Count]) const {
    TILERY_ROLLED
    for (u32 distance = smaller<u32>(threads, warp_threads) / 2; distance > 0; distance /= 2) {
#pragma unroll
      for (u32& value : values) value = larger(value, ptx::exchange(value, distance));
    }
  }

  /// For all of the CTA, once.
  [[nodiscard]] TILERY_DEVICE u32 maximum(u32 own) const {
    __shared__ u32 of_warps[1024 / warp_threads];
    u32 value[1] = {own};
    maximise_in_warp(value);
    if (threads <= warp_threads) return value[0];
    if (member % warp_threads == 0) of_warps[member / warp_threads] = value[0];
    ptx::sync_cta();
    TILERY_ROLLED
    for (u32 warp = 0; warp < threads / warp_threads; ++warp) value[0] = larger(value[0], of_warps[warp]);
    return value[0];
  }

  u32 threads;
  u32 member;
  bool leads;
  u32 share;
  u32 patch;  // Among those of all matrices. Only its low bits, if there are billions.
  u32 down;
  u32 across;
  Place first;
  u32 row_end;
  u32 column_end;
};

/// Where the runs of one thread are. They lie under each other, unless they make up a block of one row.
template <ConvertConfig C>
class ThreadRuns {
 public:
  TILERY_DEVICE ThreadRuns(const ConvertParams& p, const Team& team) : p_(p), team_(team), first_(team.first) {
    const auto [down, across] = p.runs_across.divide(team.member);
    first_.row += down;
    first_.column += across * C.run_columns();
    values_ = address_in(p.values, p.batch, first_);
    codes_ = address_in(p.codes, p.batch, {first_.matrix, first_.row, first_.column / C.codes_per_byte()});
    // A team is rounded up, which may leave a thread that would only repeat the runs of another.
    is_spare_ = down >= larger(row_step(), 1U);
  }

  [[nodiscard]] TILERY_DEVICE bool has(int i) const {
    return !is_spare_ && row(i) < team_.row_end && column(i) < team_.column_end;
  }
  [[nodiscard]] TILERY_DEVICE u32 row(int i) const { return first_.row + i * row_step(); }
  [[nodiscard]] TILERY_DEVICE u32 column(int i) const { return first_.column + i * column_step(); }
  [[nodiscard]] TILERY_DEVICE char* values(int i) const { return values_ + i * step_bytes(p_.values, 1); }
  [[nodiscard]] TILERY_DEVICE char* codes(int i) const { return codes_ + i * step_bytes(p_.codes, C.codes_per_byte()); }

  /// The element of each run's block in the scales or the zeros.
  TILERY_DEVICE void find_blocks(const StridedMatrices& grid, char* (&addresses)[C.thread_runs]) const {
    char* const top = address_in(grid, p_.batch, {first_.matrix, 0, p_.block_columns.divide(first_.column).quotient});
#pragma unroll
    for (int i = 0; i < C.thread_runs; ++i) {
      const u32 down = C.conversion == Conversion::quantize_strips ? row(i) : p_.block_rows.divide(row(i)).quotient;
      addresses[i] = top + down * grid.row_stride_bytes;
    }
  }

  /// The same by any group index, in a grid of either layout. It reads global memory.
  TILERY_DEVICE void find_mapped_blocks(const StridedMatrices& grid, bool is_interleaved, int element_bytes,
                                        char* (&addresses)[C.thread_runs]) const {
    u32 across = p_.block_columns.divide(first_.column).quotient;
    if (!C.wide && p_.group_index.data != nullptr && has(0)) {
      const char* const index = address_in(p_.group_index, p_.batch, {first_.matrix, 0, first_.column});
      across = smaller<u32>(larger(*reinterpret_cast<const int*>(index), 0), p_.last_block_across);
    }
#pragma unroll
    for (int i = 0; i < C.thread_runs; ++i) {
      const Place block{first_.matrix, p_.block_rows.divide(row(i)).quotient, across};
      addresses[i] = address_in(grid, p_.batch, block, is_interleaved, element_bytes);
    }
  }

 private:
  static constexpr bool steps_vary = C.conversion == Conversion::quantize_blocks;

  [[nodiscard]] TILERY_DEVICE u32 row_step() const { return steps_vary ? p_.row_step : 1; }
  [[nodiscard]] TILERY_DEVICE u32 column_step() const { return steps_vary ? p_.column_step : 0; }
  [[nodiscard]] TILERY_DEVICE i64 step_bytes(const StridedMatrices& matrices, u32 columns_per_element) const {
    return row_step() * matrices.row_stride_bytes + column_step() / columns_per_element * matrices.column_stride_bytes;
  }

  const ConvertParams& p_;
  const Team& team_;
  Place first_;
  char* values_;
  char* codes_;
  bool is_spare_;
};

}  // namespace tilery
