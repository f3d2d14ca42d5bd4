// The tiles of attention, and their order. Integer code, for the host and the device.
//
// Tiles of queries and blocks of keys are lined up with the end of their range, so only the first may be partial. It
// starts below 0, where loads give zeros. Nothing of another sequence is ever read, and under causality the partial
// tile is the one with the fewest keys.
#pragma once

#include "base.h"
#include "tilery/schedule/divider.h"

namespace tilery {

/// What all heads of one sequence have in common.
struct Sequence {
  int index;
  int queries;
  int keys;
  int q_origin;  // Its batch or, if sequences are packed, its first token.
  int kv_origin;

  /// In a dense batch.
  [[nodiscard]] TILERY_HOST_DEVICE Sequence later(u32 batches) const {
    const auto step = static_cast<int>(batches);
    return {index + step, queries, keys, q_origin + step, kv_origin + step};
  }
};

/// Where the parts of a tile whose keys are cut leave their results, counted in rows of the workspace.
struct alignas(16) PartRows {
  int parts;  // 0 or 1, if it is not cut.
  int first;
  int second;
  int step;  // From that to each further one.

  [[nodiscard]] TILERY_HOST_DEVICE int of_part(int part) const {
    return part == 0 ? first : second + (part - 1) * step;
  }
};

/// The workspace for those parts is divided into slots.
struct CutSlots {
  int rows;  // Of each.
  int keys;  // Unless it is 0, slots belong to each so many packed keys and not to sequences. A cut sequence has more.
};

struct alignas(16) AttentionTile {
  int blocks;  // Of keys. None, past the last tile.
  int key_end;
  int row;    // Its first, among the rows of its sequence.
  int shift;  // From a query to its position among the keys.
  int q_origin;
  int kv_origin;
  int head;  // Its first.
  int kv_head;
  int column;  // Its first, of V.
  int sequence;
  int key_begin;  // None of its queries sees an earlier one.
  int part;
  PartRows cut;        // Of the sequence's row 0.
  float score_factor;  // What the scales of 8-bit tensors come to, as far as all its rows have the same.
  float result_factor;
};

struct KeyRange {
  int begin;
  int end;
};

/// A sequence has a row for each query and each of the `packed_heads`, which count fastest.
struct AttentionOrder {
  int tile_q = 1;  // In rows.
  int tile_keys = 1;
  int tile_v = 1;
  u32 v_tiles = 1;
  u32 kv_heads = 1;
  u32 heads_per_kv = 1;  // Those that are packed together count as one.
  int left = 0;
  int right = 0;
  bool top_left = false;
  u32 tail_tiles = 1;   // So many of the last tiles run by length, whatever their head,
  u32 cached_keys = 1;  // as far as their keys stay in L2.
  Divider packed_heads{};

  [[nodiscard]] TILERY_HOST_DEVICE int rows(int queries) const {
    return queries * static_cast<int>(packed_heads.divisor());
  }

  [[nodiscard]] TILERY_HOST_DEVICE u32 row_tiles(int queries) const { return ceil_div<u32>(rows(queries), tile_q); }

  [[nodiscard]] TILERY_HOST_DEVICE u32 tiles_per_kv_head(int queries) const {
    return row_tiles(queries) * heads_per_kv * v_tiles;
  }

  /// A stream is the tiles of all sequences that have the same heads and columns.
  [[nodiscard]] TILERY_HOST_DEVICE u32 streams() const { return kv_heads * heads_per_kv * v_tiles; }

  [[nodiscard]] TILERY_HOST_DEVICE int shift(const Sequence& sequence) const {
    return top_left ? 0 : sequence.keys - sequence.queries;
  }

  [[nodiscard]] TILERY_HOST_DEVICE KeyRange keys_seen(const Sequence& sequence, int first_query, int end_query) const {
    return {.begin = larger(first_query + shift(sequence) - left, 0),
            .end = smaller(end_query + shift(sequence) + right, sequence.keys)};
  }

  /// The tile that has so many after it. Its blocks are lined up with those of the last tile, so that a row has the
  /// same bits in a tile of any shape.
  [[nodiscard]] TILERY_HOST_DEVICE AttentionTile tile_of(const Sequence& sequence, u32 stream, u32 later_tiles) const {
    const auto query = [&](int row) { return static_cast<int>(packed_heads.divide(row).quotient); };
    const int row = rows(sequence.queries) - static_cast<int>(later_tiles + 1) * tile_q;
    KeyRange keys = keys_seen(sequence, query(larger(row, 0)), query(row + tile_q - 1) + 1);
    if (keys.end > keys.begin) keys.end += (keys_seen(sequence, 0, sequence.queries).end - keys.end) % tile_keys;
    AttentionTile tile{.row = row,
                       .shift = shift(sequence),
                       .q_origin = sequence.q_origin,
                       .kv_origin = sequence.kv_origin,
                       .head = static_cast<int>(stream / v_tiles * packed_heads.divisor()),
                       .kv_head = static_cast<int>(stream / v_tiles / heads_per_kv),
                       .column = static_cast<int>(stream % v_tiles) * tile_v,
                       .sequence = sequence.index};
    set_keys(tile, keys);
    return tile;
  }

  /// A tile that sees no key takes one block of zeros.
  TILERY_HOST_DEVICE void set_keys(AttentionTile& tile, KeyRange keys) const {
    tile.key_begin = keys.begin;
    tile.key_end = keys.end > keys.begin ? keys.end : 0;
    tile.blocks = keys.end > keys.begin ? ceil_div(keys.end - keys.begin, tile_keys) : 1;
  }

  /// Leaves it some of its blocks, counted from its last.
  TILERY_HOST_DEVICE void keep_blocks(AttentionTile& tile, int first, int count) const {
    const int end = tile.key_end - first * tile_keys;
    set_keys(tile, {.begin = larger(end - count * tile_keys, tile.key_begin), .end = end});
  }

  /// Of `count` sequences like the `first`. Heads of K and V run one after the other, which keeps them in L2, and
  /// within each the last queries come first, as they see most keys. The last few heads run together, so that the
  /// launch ends with short tiles only.
  [[nodiscard]] TILERY_HOST_DEVICE AttentionTile tile(u32 number, const Sequence& first, u32 count) const {
    const u32 each = tiles_per_kv_head(first.queries);
    const u32 all = count * kv_heads;
    const u32 tail = smaller(smaller(ceil_div(tail_tiles, each), all), larger(cached_keys / larger(first.keys, 1), 1U));
    const u32 section = smaller(number / each, all - tail);
    const u32 together = (section == all - tail ? tail : 1) * heads_per_kv * v_tiles;
    const u32 in_section = number - section * each;
    const u32 stream = section * heads_per_kv * v_tiles + in_section % together;
    return tile_of(first.later(stream / streams()), stream % streams(), in_section / together);
  }
};

}  // namespace tilery
