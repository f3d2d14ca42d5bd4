#pragma once

#include "attention/config.h"
#include "numbers/widen.cuh"
#include "ptx/async_copy.cuh"
#include "ptx/tma.cuh"
#include "ptx/wgmma.cuh"

namespace tilery {

/// Some rows of one stage of Q, K or V, as panels, and the ways to fill them.
template <HeadForm F, int Rows>
class alignas(swizzle_atom_bytes) HeadTile {
 public:
  static constexpr int rows_per_lane = ceil_div(Rows, warp_threads);

  /// For one thread. What lies outside the map is zeros.
  TILERY_DEVICE void load(const TensorMap& map, ptx::BoxOrigin at, int origin, ptx::Mbarrier& landed,
                          ptx::CachePolicy policy) {
    expect(Rows, landed);
    load_rows(0, map, at, origin, landed, policy);
  }

  TILERY_DEVICE static void expect(int rows, ptx::Mbarrier& landed) {
    landed.arrive_and_expect(F.loaded_panels() * F.box_bytes() * rows);
  }

  /// As many as the map's box has, from the `first` on. They may reach into the margins.
  TILERY_DEVICE void load_rows(int first, const TensorMap& map, ptx::BoxOrigin at, int origin, ptx::Mbarrier& landed,
                               ptx::CachePolicy policy) {
#pragma unroll
    for (int panel = 0; panel < F.loaded_panels(); ++panel, at.x += panel_row_bytes / size_bytes(F.stored))
      ptx::tma_load(start_of(panel * spread) + first * panel_row_bytes, map, at, origin, landed, policy);
  }

  TILERY_DEVICE static void prefetch(const TensorMap& map, ptx::BoxOrigin at, int origin) {
#pragma unroll
    for (int panel = 0; panel < F.loaded_panels(); ++panel, at.x += panel_row_bytes / size_bytes(F.stored))
      ptx::tma_prefetch_to_l2(map, at, origin);
  }

  /// The `i`-th row whose place a lane must know. Past the last one, it is any.
  TILERY_DEVICE static int row_of_lane(int i) {
    const auto lane = static_cast<int>(ptx::lane_index());
    return smaller(i * warp_threads + lane % row_lanes * rows_at_once + lane / row_lanes, Rows - 1);
  }

  /// For a whole warp, each lane of which arrives. `places` are those of the lane's rows, in units from `start`. A row
  /// that has none is zeros, and so is what lies past the first `bytes` of any.
  TILERY_DEVICE void gather(const char* start, u32 unit, const u32 (&places)[rows_per_lane], int bytes,
                            ptx::Mbarrier& landed) {
    const u32 first_byte = ptx::lane_index() % row_lanes * unit_bytes;
    const Gather job{
        .start = ptx::settled(start + first_byte), .unit = unit, .bytes = bytes - static_cast<int>(first_byte)};
    if (bytes % unit_bytes == 0) {
      u32 theirs[steps];  // All first, or each copy would wait for its shuffle.
#pragma unroll
      for (int step = 0; step < steps; ++step)
        theirs[step] = ptx::from_neighbour<row_lanes>(places[step / row_lanes], step % row_lanes);
#pragma unroll
      for (int step = 0; step < steps; ++step) copy_rows<true>(job, step * rows_at_once, theirs[step]);
    } else {
#pragma unroll
      for (int i = 0; i < rows_per_lane; ++i) {
        TILERY_ROLLED
        for (int step = i * row_lanes; step < smaller(int{steps}, (i + 1) * row_lanes); ++step)
          copy_rows<false>(job, step * rows_at_once, ptx::from_neighbour<row_lanes>(places[i], step % row_lanes));
      }
    }
    landed.arrive_after_copies();
  }

  /// In place, for each of `Warps` warps. The values are divided by 2^`Shift`.
  template <int Warps, int Shift>
  TILERY_DEVICE void widen(u32 warp) {
    TILERY_ROLLED
    for (int first = 0; first + 1 < F.panels(); first += 2) widen_into<2, Warps, Shift>(first, warp);
    if constexpr (F.panels() % 2 == 1) widen_into<1, Warps, Shift>(F.panels() - 1, warp);
  }

  /// As an operand whose K runs along the head, or along the tokens.
  [[nodiscard]] TILERY_DEVICE u64 descriptor(bool k_major, u32 first_panel = 0) const {
    return ptx::matrix_descriptor(panels_[first_panel] + margin_bytes, k_major ? 16 : panel_bytes, swizzle_atom_bytes);
  }

  /// The bytes by which so many MMAs move on.
  TILERY_DEVICE static constexpr u32 along_head(int mmas) { return mmas / 4 * panel_bytes + mmas % 4 * 32; }
  TILERY_DEVICE static constexpr u32 along_tokens(int mmas) { return mmas * 16 * panel_row_bytes; }

 private:
  static constexpr int margin_bytes = F.margin_rows * panel_row_bytes;
  static constexpr int panel_bytes = Rows * panel_row_bytes + 2 * margin_bytes;
  static constexpr int unit_bytes = 16;
  static constexpr int spread = F.is_widened() ? 2 : 1;
  static constexpr int row_lanes = F.box_bytes() / unit_bytes;  // That copy one row together.
  static constexpr int rows_at_once = warp_threads / row_lanes;
  static constexpr int steps = Rows / rows_at_once;

  /// From a lane's first byte on.
  struct Gather {
    const char* start;
    u32 unit;
    int bytes;
  };

  struct alignas(unit_bytes) Unit {
    u32 words[4];
  };

  TILERY_DEVICE char* start_of(int panel) { return panels_[panel] + margin_bytes; }
  TILERY_DEVICE static u32 offset(u32 row, u32 unit) { return row * panel_row_bytes + (unit ^ row % 8) * unit_bytes; }

  /// The codes of the `first` panel fill so many, from that one on. A warp takes eight rows at a time.
  template <int Panels, int Warps, int Shift>
  TILERY_DEVICE void widen_into(int first, u32 warp) {
    // Eight lanes have half of each of two rows. With these two, neither their loads nor their stores conflict.
    const u32 unit = ptx::lane_index() % 4;
    const u32 row = ptx::lane_index() / 8 ^ (ptx::lane_index() / 4 % 2 * 5);
    TILERY_ROLLED
    for (u32 atom = warp * swizzle_atom_bytes; atom < Rows * panel_row_bytes; atom += Warps * swizzle_atom_bytes) {
      const auto at = [&](int panel, u32 index) -> Unit& {
        return *reinterpret_cast<Unit*>(start_of(first + panel) + atom + offset(row, index));
      };
      Unit codes[Panels];
#pragma unroll
      for (int i = 0; i < Panels; ++i) codes[i] = at(0, 4 * i + unit);
      ptx::sync_warp();
#pragma unroll
      for (int i = 0; i < 2 * Panels; ++i) {
        Unit values;
#pragma unroll
        for (int j = 0; j < 4; ++j)
          values.words[j] = widen_pair<F.stored, F.multiplied, Shift>(codes[i / 2].words[i % 2 * 2 + j / 2], j % 2);
        at(i / 2, 2 * unit + i % 2) = values;
      }
    }
  }

  /// From the `first` on. Each lane has the `place` of its row.
  template <bool WholeUnits>
  TILERY_DEVICE void copy_rows(const Gather& job, int first, u32 place) {
    const u32 row = first % 8 + ptx::lane_index() / row_lanes;
    const u32 to =
        ptx::shared_address(start_of(0)) + offset(row, ptx::lane_index() % row_lanes) + first / 8 * swizzle_atom_bytes;
    const char* const from = job.start + u64{place} * job.unit;
#pragma unroll
    for (int panel = 0; panel < F.loaded_panels(); ++panel) {
      const int byte = panel * panel_row_bytes;
      const bool reads = (place != RowSteps::none) & (byte < job.bytes);
      if constexpr (WholeUnits) {
        ptx::copy_async_or_clear(reads, to + panel * spread * panel_bytes, from + byte);
      } else {
        ptx::copy_async(to + panel * spread * panel_bytes, from + byte,
                        reads ? smaller(job.bytes - byte, int{unit_bytes}) : 0);
      }
    }
  }

  char panels_[F.panels()][panel_bytes];
};

}  // namespace tilery
