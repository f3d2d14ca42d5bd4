// How groups of different sizes become one table of work. Integer code, for the host and the device.
//
// Groups that share a tensor are told apart by a shift, so that a single tensor map can clip them all.
// - Along M or N, a group takes the last coordinates of the axis, and a coordinate less the shift is the place in the
//   tensor. Stores are clipped at the end.
// - Along K, a group takes the first coordinates, and the shift is where it begins. Its last step ends with it, so its
//   first may start below 0, where loads give zeros.
#pragma once

#include "base.h"

#ifdef __CUDA_ARCH__
#include "ptx/math.cuh"
#endif

namespace tilery {

enum class Axis : unsigned char { m, n, k };

/// One part of a block of tiles.
struct alignas(16) TableEntry {
  u32 group;
  int shift;
  int row;  // These three are coordinates of its first element.
  int column;
  int k;
  int steps;  // None, past the end of the table.
  u16 first_slot;
  unsigned char part;
  unsigned char parts;
  bool alone_with_a : 1;  // No other block loads the same tiles of A.
  bool alone_with_b : 1;
  bool turned : 1;       // Its two tiles lie along M, although those of the launch lie along N.
  unsigned char lead_k;  // What the first step has before the group begins.
  unsigned char trail_k;
};

struct GroupShape {
  int m;
  int n;
  int k;
  int shift;
};

/// What a group adds to the table.
struct GroupLoad {
  u32 blocks_m;
  u32 blocks_n;
  u32 steps;
  u32 parts;  // Of each block.
  bool heavy;

  [[nodiscard]] TILERY_HOST_DEVICE u32 blocks() const { return blocks_m * blocks_n; }
  [[nodiscard]] TILERY_HOST_DEVICE u32 entries() const { return blocks() * parts; }
  [[nodiscard]] TILERY_HOST_DEVICE u32 slots() const { return parts > 1 ? entries() : 0; }
};

/// All in the kernel's terms, after any swap.
struct GroupTiling {
  static constexpr u32 never_cut = 1U << 30;
  static constexpr u32 least_part_steps = 4;
  static constexpr u32 most_parts = 32;

  int m = 0;  // Where each group ends, or else its greatest size.
  int n = 0;
  int k = 0;
  bool shares_tensors = true;
  Axis axis = Axis::m;   // That they share out.
  bool trims_k = false;  // K is not shifted. Steps keep to the tensor's grid, and the kernel clears their excess.
  int block_m = 1;       // These three are powers of two.
  int block_n = 1;
  int step_k = 1;
  Raster raster = Raster::along_n;
  u32 swizzle = 1;
  u32 workers = 1;
  bool may_cut = false;
  bool may_turn =
      false;           // Blocks are two wide tiles along N. Where two rows of them are in use, pairs along M load less.
  u32 heavy_side = 0;  // Where m n / (m + n) reaches this, the tensor cores set a group's pace, and below it memory.

  [[nodiscard]] TILERY_HOST_DEVICE int length() const { return axis == Axis::m ? m : axis == Axis::n ? n : k; }

  /// Of the group that has this range of the axis.
  [[nodiscard]] TILERY_HOST_DEVICE GroupShape shape(int begin, int end) const {
    return {.m = axis == Axis::m ? end - begin : m,
            .n = axis == Axis::n ? end - begin : n,
            .k = axis == Axis::k ? end - begin : k,
            .shift = axis == Axis::k ? begin : length() - end};
  }

  /// A group with twice as many steps is cut. That is a worker's fair share, so there are never more parts of cut
  /// blocks than workers.
  [[nodiscard]] TILERY_HOST_DEVICE u32 part_steps(u32 all_steps) const {
    return may_cut && all_steps < never_cut ? larger(ceil_div(all_steps, workers), u32{least_part_steps}) : never_cut;
  }

  [[nodiscard]] TILERY_HOST_DEVICE GroupLoad load(const GroupShape& shape, u32 part_steps) const {
    const u32 steps = larger(pieces(static_cast<u32>(shape.k) + lead_k(shape), step_k), 1U);
    u32 parts = 1;
    // One CTA adds them up, and each takes it about 2 steps.
    while (parts < most_parts && part_steps * (parts + 1) <= steps && 2 * (parts + 1) * (parts + 1) <= steps) ++parts;
    return {.blocks_m = pieces(shape.m, block_m),
            .blocks_n = pieces(shape.n, block_n),
            .steps = steps,
            .parts = parts,
            .heavy = i64{shape.m} * shape.n >= heavy_side * (i64{shape.m} + shape.n)};
  }

  [[nodiscard]] TILERY_HOST_DEVICE TableEntry entry(u32 group, const GroupShape& shape, const GroupLoad& load,
                                                    u32 first_slot, u32 index) const {
    const auto [part, block, down, right] = place(load, index);
    const bool turned = may_turn && static_cast<int>(down | 1) * block_m + block_m / 2 < shape.m;
    const int lower = turned ? static_cast<int>(down % 2) : 0;  // Then it takes the right half of their square.

    const u32 first_step = load.steps * part / load.parts;
    const u32 end_step = load.steps * (part + 1) / load.parts;
    const int lead = lead_k(shape);
    const int trail = trims_k ? static_cast<int>(load.steps) * step_k - lead - shape.k : 0;
    return {.group = group,
            .shift = trims_k ? 0 : shape.shift,
            .row = (shares_tensors ? m - shape.m : 0) + (static_cast<int>(down) - lower) * block_m,
            .column = (shares_tensors ? n - shape.n : 0) + static_cast<int>(right) * block_n + lower * block_n / 2,
            .k = first_k(shape) - lead + static_cast<int>(first_step) * step_k,
            .steps = static_cast<int>(end_step - first_step),
            .first_slot = static_cast<u16>(first_slot + block * load.parts),
            .part = static_cast<unsigned char>(part),
            .parts = static_cast<unsigned char>(load.parts),
            .alone_with_a = load.blocks_n == 1 && !turned,
            .alone_with_b = load.blocks_m == (turned ? 2 : 1),
            .turned = turned,
            .lead_k = static_cast<unsigned char>(part == 0 ? lead : 0),
            .trail_k = static_cast<unsigned char>(part + 1 == load.parts ? trail : 0)};
  }

 private:
  struct Place {
    u32 part;
    u32 block;
    u32 down;
    u32 right;
  };

  /// Within a group, blocks run in bands of nearly equal width, as in `TileOrder`. The GEMM waits for these divisions,
  /// so small groups are spared them.
  [[nodiscard]] TILERY_HOST_DEVICE Place place(const GroupLoad& load, u32 index) const {
    if (load.blocks_m == 1 && load.parts == 1) return {.part = 0, .block = index, .down = 0, .right = index};
    const u32 block = index % load.blocks();
    const bool along_m = raster == Raster::along_m;
    const u32 band_length = along_m ? load.blocks_m : load.blocks_n;
    const u32 all_across = along_m ? load.blocks_n : load.blocks_m;
    const u32 usual_width = ceil_div(all_across, ceil_div(all_across, swizzle));
    const u32 band = block / (usual_width * band_length);
    const u32 in_band = block % (usual_width * band_length);
    const u32 width = smaller(usual_width, all_across - band * usual_width);
    const u32 along = band % 2 == 0 ? in_band / width : band_length - 1 - in_band / width;
    const u32 across = band * usual_width + in_band % width;
    return {.part = index / load.blocks(),
            .block = block,
            .down = along_m ? along : across,
            .right = along_m ? across : along};
  }

  /// As `ceil_div`, which would take most of the time of a survey.
  TILERY_HOST_DEVICE static u32 pieces(u32 length, u32 side) {
#ifdef __CUDA_ARCH__
    const u32 bits = ptx::count_ones(side - 1);
    return (length + side - 1) >> bits;
#else
    return ceil_div(length, side);
#endif
  }
  [[nodiscard]] TILERY_HOST_DEVICE int first_k(const GroupShape& shape) const {
    return trims_k && shape.k > 0 ? shape.shift : 0;
  }
  [[nodiscard]] TILERY_HOST_DEVICE int lead_k(const GroupShape& shape) const {
    if (trims_k) return first_k(shape) & (step_k - 1);
    if (!shares_tensors || axis != Axis::k) return 0;
    return shape.k > 0 ? -shape.k & (step_k - 1) : step_k;
  }
};

/// Where the entry of a class goes in the table, given how many of that class precede it. The two classes are spread
/// evenly through each other, so that memory and the tensor cores are both busy throughout.
TILERY_HOST_DEVICE u32 table_position(bool heavy, u32 index, u32 heavy_entries, u32 light_entries) {
  const u64 passed = heavy ? u64{index} * light_entries : u64{index + 1} * heavy_entries + light_entries - 1;
  return index + static_cast<u32>(passed / (heavy ? heavy_entries : light_entries));
}

}  // namespace tilery
