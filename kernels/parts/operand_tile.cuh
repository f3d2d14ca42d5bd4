#pragma once

#include "parts/operands.h"
#include "ptx/wgmma.cuh"

namespace tilery {

/// `Extent` rows of A, or columns of B, by 128 bytes of K, in shared memory. K-major, it is one panel with a row for
/// each of them. Otherwise it is a panel for every 64 of them, with a row for each K. An 8-bit tile is K-major, and has
/// two values in each element.
template <int Extent, bool KMajor>
struct alignas(swizzle_atom_bytes) OperandTile {
  static constexpr int extent = Extent;
  static constexpr int row_elements = panel_row_bytes / 2;
  static constexpr int panels = KMajor ? 1 : ceil_div(Extent, row_elements);
  static constexpr int panel_rows = KMajor ? Extent : row_elements;
  static constexpr bool k_major = KMajor;

  u16 elements[panels][panel_rows][row_elements];

  /// For the part that begins at `first`, a multiple of 64.
  [[nodiscard]] TILERY_DEVICE u64 descriptor(u32 first) const {
    constexpr u32 panel_bytes = row_elements * panel_row_bytes;
    const u32 offset_bytes = first * panel_row_bytes;
    return ptx::matrix_descriptor(this, KMajor ? 16 : panel_bytes, swizzle_atom_bytes) + offset_bytes / 16;
  }
};

/// The descriptors of one K-major tile in each stage of a ring, each one multiply-add away. The shuffle keeps the
/// compiler from working them out afresh while the tensor cores wait.
class StageDescriptor {
 public:
  TILERY_DEVICE StageDescriptor(u64 in_first_stage, u32 stage_bytes)
      : high_(in_first_stage >> 32 << 32),
        low_(ptx::uniform(static_cast<u32>(in_first_stage))),
        stage_units_(stage_bytes / 16) {}

  [[nodiscard]] TILERY_DEVICE u64 at(u32 stage, u32 line, u32 bytes = 0) const {
    return high_ | (low_ + stage * stage_units_ + line * (panel_row_bytes / 16) + bytes / 16);
  }

 private:
  u64 high_;
  u32 low_;
  u32 stage_units_;
};

}  // namespace tilery
