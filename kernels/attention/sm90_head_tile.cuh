#pragma once

#include "attention/sm90_config.h"
#include "numbers/widen.cuh"
#include "ptx/tma.cuh"
#include "ptx/wgmma.cuh"

namespace tilery {

/// Some rows of one stage of Q, K or V, as panels, and the ways to fill them.
template <HeadForm F, int Rows>
class alignas(swizzle_atom_bytes) HeadTile {
 public:
  static constexpr int rows_per_lane = ceil_div(Rows, warp_threads);
  static constexpr int panel_bytes = Rows * panel_row_bytes;

  /// For one thread. What lies outside the map is zeros.
  TILERY_DEVICE void load(const TensorMap& map, ptx::BoxOrigin at, int origin, ptx::Mbarrier& landed,
                          ptx::CachePolicy policy) {
    landed.arrive_and_expect(F.loaded_panels() * Rows * F.box_bytes());
#pragma unroll
    for (int panel = 0; panel < F.loaded_panels(); ++panel, at.x += panel_row_bytes / size_bytes(F.stored))
      ptx::tma_load(panels_[panel * spread], map, at, origin, landed, policy);
  }

  TILERY_DEVICE static void prefetch(const TensorMap& map, ptx::BoxOrigin at, int origin) {
#pragma unroll
    for (int panel = 0; panel < F.loaded_panels(); ++panel, at.x += panel_row_bytes / size_bytes(F.stored))
      ptx::tma_prefetch_to_l2(map, at, origin);
  }

  /// For a whole warp, each lane of which arrives. `row_at(i)` is where the lane's `i`-th row lies, which is row
  /// 32 i + lane, or null for zeros. What lies past their first `bytes` is zeros too.
  template <class RowAt>
  TILERY_DEVICE void gather(RowAt row_at, int bytes, ptx::Mbarrier& landed) {
#pragma unroll
    for (int first = 0; first < Rows; first += warp_threads) {
      const char* const mine = row_at(first / warp_threads);
      const int end = smaller(Rows - first, warp_threads);
      if (bytes % unit_bytes == 0) {
#pragma unroll
        for (int lane = 0; lane < end; lane += 4) gather_four<true>(first, lane, mine, bytes);
      } else {
        TILERY_ROLLED
        for (int lane = 0; lane < end; lane += 4) gather_four<false>(first, lane, mine, bytes);
      }
    }
    landed.arrive_after_copies();
  }

  /// In place, for each of `Warps` warps. The values are divided by 2^`Shift`.
  template <int Warps, int Shift>
  TILERY_DEVICE void widen(u32 warp) {
    // Eight lanes have half of each of two rows. With these two, their loads and their stores all meet no conflict.
    const u32 unit = ptx::lane_index() % 4;
    const u32 row = ptx::lane_index() / 8 ^ (ptx::lane_index() / 4 % 2 * 5);
    const u32 from = offset(row, unit);
    const u32 to = offset(row, 2 * unit);
    const auto at = [&](int panel, u32 byte) -> Unit& { return *reinterpret_cast<Unit*>(&panels_[panel][byte]); };
    TILERY_ROLLED
    for (u32 atom = warp * swizzle_atom_bytes; atom < panel_bytes; atom += Warps * swizzle_atom_bytes) {
#pragma unroll
      for (int first = 0; first < F.panels(); first += 2) {
        const int count = smaller(F.panels() - first, 2);
        Unit codes[2];
#pragma unroll
        for (int i = 0; i < count; ++i) codes[i] = at(first, atom + (from ^ i * panel_row_bytes / 2));
        ptx::sync_warp();
#pragma unroll
        for (int i = 0; i < 2 * count; ++i) {
          Unit values;
#pragma unroll
          for (int j = 0; j < 4; ++j)
            values.words[j] = widen_pair<F.stored, F.multiplied, Shift>(codes[i / 2].words[i % 2 * 2 + j / 2], j % 2);
          at(first + i / 2, atom + (to ^ i % 2 * unit_bytes)) = values;
        }
      }
    }
  }

  /// As an operand whose K runs along the head, or along the tokens.
  [[nodiscard]] TILERY_DEVICE u64 descriptor(bool k_major, u32 first_panel = 0) const {
    return ptx::matrix_descriptor(panels_[first_panel], k_major ? 16 : panel_bytes, swizzle_atom_bytes);
  }

  /// The bytes by which so many MMAs move on.
  TILERY_DEVICE static constexpr u32 along_head(int steps) { return steps / 4 * panel_bytes + steps % 4 * 32; }
  TILERY_DEVICE static constexpr u32 along_tokens(int steps) { return steps * 16 * panel_row_bytes; }

 private:
  static constexpr int unit_bytes = 16;
  static constexpr int spread = F.is_widened() ? 2 : 1;

  struct alignas(unit_bytes) Unit {
    u32 words[4];
  };

  TILERY_DEVICE static u32 offset(u32 row, u32 unit) { return row * panel_row_bytes + (unit ^ row % 8) * unit_bytes; }

  /// The rows that four lanes hold, from `lane` on.
  template <bool WholeUnits>
  TILERY_DEVICE void gather_four(int first, int lane, const char* mine, int bytes) {
    const u32 unit = ptx::lane_index() % 8;
    const u32 below = ptx::lane_index() / 8;
    const char* const row = ptx::from_lane(mine, lane + below);
    const u32 to =
        ptx::shared_address(this) + offset(lane % 8 + below, unit) + (first + lane / 8 * 8) * panel_row_bytes;
#pragma unroll
    for (int panel = 0; panel < F.loaded_panels(); ++panel) {
      const int byte = panel * panel_row_bytes + static_cast<int>(unit) * unit_bytes;
      if constexpr (WholeUnits) {
        ptx::copy_async_or_clear((row != nullptr) & (byte < bytes), to + panel * spread * panel_bytes, row + byte);
      } else {
        const int count = row == nullptr ? 0 : larger(smaller(bytes - byte, int{unit_bytes}), 0);
        ptx::copy_async(to + panel * spread * panel_bytes, row + byte, count);
      }
    }
  }

  char panels_[F.panels()][panel_bytes];
};

}  // namespace tilery
