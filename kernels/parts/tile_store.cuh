#pragma once

#include "parts/accumulator.cuh"
#include "parts/staging.cuh"
#include "ptx/math.cuh"

namespace tilery {

/// Rounds a warp's sums and sends them to global memory, a panel at a time, through its staging memory.
///
/// All SMs finish their tiles together, and L2 takes over a microsecond to absorb them. So the last `MaxHeld` panels
/// wait in registers, already rounded, and leave one by one between the next tile's MMAs.
template <class Sums, DType Output, int MaxHeld>
class TileStore {
 public:
  TILERY_DEVICE TileStore(const EpilogueParams& params, const BatchShape& batch, Staging& staging)
      : p_(params), batch_(batch), staging_(staging) {}

  /// Nothing of the previous tile may still be held.
  TILERY_DEVICE void take(const Sums& sums, Corner corner) {
    row_ = corner.row;
    column_ = corner.column;
    slice_ = p_.d_tma.first_slice + batch_.offset(corner.batch, p_.d_tma.batch_stride_slices);
    batch_index_ = corner.batch;
    if constexpr (held < panels) {
      u32 rounded[(panels - held) * panel_words];
      round(rounded, sums.values);
      TILERY_ROLLED
      for (int panel = 0; panel < panels - held; ++panel) send(rounded, panel, panel);
    }
    if constexpr (held > 0) {
      round(held_, sums.values + (panels - held) * panel_values);
      next_held_ = 0;
    }
  }

  /// Sends the next panel that is held, or all of them.
  TILERY_DEVICE void send_held(bool all) {
    TILERY_ROLLED
    while (held > 0 && next_held_ < held) {
      send(held_, next_held_, panels - held + next_held_);
      ++next_held_;
      if (!all) break;
    }
  }

 private:
  static constexpr int element_bytes = Output == fp32 ? 4 : 2;
  static constexpr int panel_width = panel_row_bytes / element_bytes;
  static constexpr int panel_values = StagingPanel::rows * panel_width / warp_threads;
  static constexpr int panel_words = panel_values * element_bytes / 4;
  static constexpr int panels = Sums::size / panel_values;
  static constexpr int panels_per_patch = panels / Sums::patches;
  static constexpr int held = smaller(panels, MaxHeld);

  template <int Words>
  TILERY_DEVICE static void round(u32 (&to)[Words], const float* from) {
#pragma unroll
    for (int i = 0; i < Words; ++i) {
      if constexpr (Output == fp32) {
        to[i] = ptx::bits_of(from[i]);
      } else {
        to[i] = ptx::pack<Output>(from[2 * i], from[2 * i + 1]);
      }
    }
  }

  /// Sends the `index`-th panel of `words`, which is panel number `panel` of the tile. Registers cannot be indexed at
  /// run time, so this branches.
  template <int Words>
  TILERY_DEVICE void send(const u32 (&words)[Words], int index, int panel) {
    StagingPanel& buffer = staging_.panels[next_buffer_];
    next_buffer_ ^= 1;
    staging_.reclaim<1>();
#pragma unroll
    for (int candidate = 0; candidate < Words / panel_words; ++candidate) {
      if (candidate == index) stage(buffer, words + candidate * panel_words);
    }

    const int patch = panel / panels_per_patch;
    const int row = row_ + Sums::first_row(patch);
    const int column = column_ + Sums::first_column(patch) + panel % panels_per_patch * panel_width;
    if (column + panel_width <= p_.tma_columns) {
      ptx::fence_async_proxy();
      ptx::sync_warp();
      if (ptx::elect_one()) ptx::tma_store(p_.d_tma.map, {.x = column, .y = row, .z = slice_}, &buffer);
    } else if (row < p_.rows && column < p_.columns) {
      ptx::sync_warp();
      scatter(buffer, row, column);
    }
    ptx::commit_stores();  // Even none, since `reclaim` counts on one group for each panel.
  }

  TILERY_DEVICE static void stage(StagingPanel& buffer, const u32* words) {
    const u32 lane = ptx::lane_index();
#pragma unroll
    for (int i = 0; i < panel_words; i += 4) {  // Each round covers 32 bytes of all 16 rows.
      if constexpr (Output == fp32) {
        const u32 byte = 8 * i + 8 * (lane % 4);
        *reinterpret_cast<Pair<u32>*>(buffer.at(lane / 4, byte)) = {words[i], words[i + 1]};
        *reinterpret_cast<Pair<u32>*>(buffer.at(lane / 4 + 8, byte)) = {words[i + 2], words[i + 3]};
      } else {
        ptx::store_matrices(buffer.matrix_row(i / 4), words[i], words[i + 1], words[i + 2], words[i + 3]);
      }
    }
  }

  /// For what TMA cannot store. Neighbouring lanes take the elements that lie closest together.
  TILERY_DEVICE void scatter(StagingPanel& buffer, int first_row, int first_column) const {
    const StridedMatrix& d = p_.d;
    const int lane = static_cast<int>(ptx::lane_index());
    const bool down_columns = d.row_stride_bytes == element_bytes;
    const int row_step = down_columns ? 0 : 1;
    const int column_step = down_columns ? warp_threads / StagingPanel::rows : 0;
    int row = down_columns ? lane % StagingPanel::rows : 0;
    int column = down_columns ? lane / StagingPanel::rows : lane;
    char* to = d.data + batch_.offset(batch_index_, d.batch_stride_bytes) + (first_row + row) * d.row_stride_bytes +
               (first_column + column) * d.column_stride_bytes;
    TILERY_ROLLED
    for (int round = 0; round < StagingPanel::rows; ++round) {
#pragma unroll
      for (int right = 0; right < panel_width; right += warp_threads) {
        const char* const from = buffer.at(row, (column + right) * element_bytes);
        const u32 bits = Output == fp32 ? *reinterpret_cast<const u32*>(from) : *reinterpret_cast<const u16*>(from);
        const bool inside = row < p_.rows - first_row && column + right < p_.columns - first_column;
        ptx::store_if<element_bytes>(inside, to + right * d.column_stride_bytes, bits);
      }
      row += row_step;
      column += column_step;
      to += row_step * d.row_stride_bytes + column_step * d.column_stride_bytes;
    }
  }

  const EpilogueParams& p_;
  const BatchShape& batch_;
  Staging& staging_;
  int row_ = 0;
  int column_ = 0;
  int slice_ = 0;
  u32 batch_index_ = 0;
  u32 held_[(held > 0 ? held : 1) * panel_words];
  int next_held_ = held;
  u32 next_buffer_ = 0;
};

}  // namespace tilery
