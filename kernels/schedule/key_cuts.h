// Two ways to cut the keys of a tile into parts for several SMs. Integer code, for the host and the device.
#pragma once

#include "schedule/attention.h"

namespace tilery {

/// Stream-K. All tiles are laid end to end, stream by stream, and each CTA takes an equal share of their keys, wherever
/// tiles end. If there is a whole number of CTAs for each stream, all heads are cut alike, and go over the same tokens
/// at the same time. Memory then serves whole rows of a cache.
class KeyShares {
 public:
  static constexpr int unit_blocks = 4;  // Less is not worth a part.

  /// What each tile of a sequence counts for. That is its middle one's size, as they must all count the same.
  TILERY_HOST_DEVICE static u32 tile_units(const AttentionOrder& order, const Sequence& sequence) {
    return ceil_div(order.tile_of(sequence, 0, order.row_tiles(sequence.queries) / 2).blocks, int{unit_blocks});
  }

  /// In one stream.
  TILERY_HOST_DEVICE static u32 units(const AttentionOrder& order, const Sequence& sequence) {
    return sequence.queries == 0 ? 0 : order.row_tiles(sequence.queries) * tile_units(order, sequence);
  }

  /// A CTA has two slots in the workspace, since only its first and its last tile can be cut.
  TILERY_HOST_DEVICE static u32 slots(u32 ctas) { return 2 * ctas; }

  /// The product of the two fits 32 bits, and neither is 0.
  TILERY_HOST_DEVICE KeyShares(u32 all_units, u32 ctas) : units_(all_units), ctas_(smaller(ctas, all_units)) {}

  [[nodiscard]] TILERY_HOST_DEVICE u32 first_unit(u32 cta) const { return smaller(cta, ctas_) * units_ / ctas_; }

  /// What `cta` has of the tile that holds `unit`, which then moves past it. That is unit `offset` among those of the
  /// sequence in the stream.
  [[nodiscard]] TILERY_HOST_DEVICE AttentionTile take(const AttentionOrder& order, const Sequence& sequence, u32 stream,
                                                      u32 offset, u32& unit, u32 cta, int slot_rows) const {
    const u32 size = tile_units(order, sequence);
    const u32 number = offset / size;
    const u32 skipped = offset % size;
    const u32 taken = smaller(size - skipped, first_unit(cta + 1) - unit);
    const u32 first_cta = cta_of(unit - skipped);
    const u32 last_cta = cta_of(unit - skipped + size - 1);
    unit += taken;

    // Under causality, long and short tiles alternate and so make up for each other.
    const u32 later_tiles = number % 2 == 0 ? number / 2 : order.row_tiles(sequence.queries) - 1 - number / 2;
    AttentionTile tile = order.tile_of(sequence, stream, later_tiles);
    const u32 blocks = ceil_div<u32>(tile.blocks, size);
    order.keep_blocks(tile, static_cast<int>(skipped * blocks), static_cast<int>(taken * blocks));
    const auto row_0 = [&](u32 slot) { return static_cast<int>(slot) * slot_rows - larger(tile.row, 0); };
    tile.part = static_cast<int>(cta - first_cta);
    tile.cut = {.parts = static_cast<int>(last_cta - first_cta + 1),
                .first = row_0(ctas_ + first_cta),
                .second = row_0(first_cta + 1),
                .step = slot_rows};
    return tile;
  }

 private:
  [[nodiscard]] TILERY_HOST_DEVICE u32 cta_of(u32 unit) const { return ((unit + 1) * ctas_ - 1) / units_; }

  u32 units_;
  u32 ctas_;
};

/// Cuts that depend on nothing but a sequence's own lengths. Each part is then dealt as a tile.
class FixedCuts {
 public:
  static constexpr int least_blocks = 16;
  static constexpr int most_results = 32;  // Of one head: queries times parts.

  TILERY_HOST_DEVICE FixedCuts(const AttentionOrder& order, const Sequence& sequence)
      : keys_(order.keys_seen(sequence, 0, sequence.queries)), rows_(order.rows(sequence.queries)) {
    const int all_blocks = ceil_div(larger(keys_.end - keys_.begin, 1), order.tile_keys);
    const int most_parts = larger(most_results / larger(sequence.queries, 1), 1);
    blocks_ = larger(ceil_div(all_blocks, most_parts), int{least_blocks});
    parts_ = ceil_div(all_blocks, blocks_);
  }

  [[nodiscard]] TILERY_HOST_DEVICE int parts() const { return parts_; }

  /// Each stream of a cut sequence has a slot in the workspace.
  TILERY_HOST_DEVICE void cut(const AttentionOrder& order, AttentionTile& tile, int part, CutSlots slots) const {
    if (parts_ == 1) return;
    order.set_keys(tile, keys_);
    order.keep_blocks(tile, part * blocks_, blocks_);
    const u32 stream = order.packed_heads.divide(tile.head).quotient * order.v_tiles + tile.column / order.tile_v;
    const int place = slots.keys > 0 ? tile.kv_origin / slots.keys : tile.sequence;
    const int first = static_cast<int>(place * order.streams() + stream) * slots.rows;
    tile.part = part;
    tile.cut = {.parts = parts_, .first = first, .second = first + rows_, .step = rows_};
  }

 private:
  KeyRange keys_;
  int rows_;
  int blocks_;
  int parts_;
};

}  // namespace tilery
