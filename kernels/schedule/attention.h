// The tiles of attention, and their order. Integer code, for the host and the device.
//
// Tiles of queries and blocks of keys are lined up with the end of their range, so only the first may be partial. It
// starts below 0, where loads give zeros. Nothing of another sequence is ever read, and under causality the partial
// tile is the one with the fewest keys.
#pragma once

#include "base.h"

namespace tilery {

/// What all heads of one sequence have in common.
struct Sequence {
  int index;
  int queries;
  int keys;
  int q_origin;  // Its batch or, if sequences are packed, its first token.
  int kv_origin;
};

struct alignas(16) AttentionTile {
  int blocks;  // Of keys. None, past the last tile.
  int key_end;
  int row;    // Its first query.
  int shift;  // From a query to its position among the keys.
  int q_origin;
  int kv_origin;
  int head;
  int kv_head;
  int column;  // Its first, of V.
  int sequence;
};

struct AttentionOrder {
  int tile_q = 1;
  int tile_keys = 1;
  int tile_v = 1;
  u32 v_tiles = 1;
  u32 kv_heads = 1;
  u32 heads_per_kv = 1;
  int left = 0;
  int right = 0;
  bool top_left = false;
  u32 tail_tiles = 1;   // So many of the last tiles run by length, whatever their head,
  u32 cached_keys = 1;  // as far as their keys stay in L2.

  [[nodiscard]] TILERY_HOST_DEVICE u32 tiles_per_kv_head(int queries) const {
    return ceil_div<u32>(queries, tile_q) * heads_per_kv * v_tiles;
  }

  /// Of `count` sequences like the `first`. Heads of K and V run one after the other, which keeps them in L2, and
  /// within each the last queries come first, as they see most keys. The last few heads run together, so that the
  /// launch ends with short tiles only.
  [[nodiscard]] TILERY_HOST_DEVICE AttentionTile tile(u32 number, const Sequence& first, u32 count) const {
    const u32 each = tiles_per_kv_head(first.queries);
    const u32 all = count * kv_heads;
    const u32 tail = smaller(smaller(ceil_div(tail_tiles, each), all), larger(cached_keys / larger(first.keys, 1), 1U));
    const u32 section = smaller(number / each, all - tail);
    const u32 streams = (section == all - tail ? tail : 1) * heads_per_kv * v_tiles;
    const u32 in_section = number - section * each;
    const u32 head = section * heads_per_kv + in_section % streams / v_tiles;
    const auto later = static_cast<int>(head / (kv_heads * heads_per_kv));
    AttentionTile tile{.row = first.queries - static_cast<int>(in_section / streams + 1) * tile_q,
                       .shift = top_left ? 0 : first.keys - first.queries,
                       .q_origin = first.q_origin + later,
                       .kv_origin = first.kv_origin + later,
                       .head = static_cast<int>(head % (kv_heads * heads_per_kv)),
                       .kv_head = static_cast<int>(head / heads_per_kv % kv_heads),
                       .column = static_cast<int>(in_section % v_tiles) * tile_v,
                       .sequence = first.index + later};
    const int begin = larger(larger(tile.row, 0) + tile.shift - left, 0);
    const int end = smaller(tile.row + tile_q + tile.shift + right, first.keys);
    // A tile that sees no key takes one block of zeros.
    tile.key_end = end > begin ? end : 0;
    tile.blocks = end > begin ? ceil_div(end - begin, tile_keys) : 1;
    return tile;
  }
};

}  // namespace tilery
