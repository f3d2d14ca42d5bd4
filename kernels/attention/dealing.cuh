// Which of attention's tiles a CTA gets.
#pragma once

#include "attention/config.h"
#include "parts/head_scales.cuh"
#include "parts/sequence_cursor.cuh"
#include "ptx/atomic.cuh"
#include "schedule/key_cuts.h"

namespace tilery {

/// All that a lane of the dealing warp keeps from one tile to the next.
struct Dealing {
  CursorPlace cursor;
  u32 position;  // A ticket, or a unit of the shares.
  u32 stream_units;
};

/// For a whole warp. It deals by shares or by tickets, and after the last tile comes one that has no blocks.
template <AttentionConfig C>
class TileDealer {
 public:
  TILERY_DEVICE TileDealer(const AttentionParams& p, Dealing& place)
      : p_(p), order_(p.order), cursor_(p.sequences, place.cursor), place_(place) {
    order_.tile_q = C.tile_q();  // With what is compiled in, most divisions go away.
    order_.tile_keys = C.tile_keys;
    order_.tile_v = C.v_groups * C.tile_v;
    if (!C.serves) order_.packed_heads = {};
    if (C.tile_v <= C.most_tile_v / 2 || C.latent) order_.v_tiles = 1;
  }

  [[nodiscard]] TILERY_DEVICE bool has_shares() const { return C.serves && p_.cuts == KeyCuts::stream_k; }

  /// Every CTA adds up the lengths for itself, so they need no table and share nothing.
  TILERY_DEVICE void begin_shares() {
    place_ = {};
    cursor_.find(~0U, units());
    place_.stream_units = cursor_.work();
    place_.position = shares().first_unit(ptx::cta_index());
    cursor_.rewind();
  }

  TILERY_DEVICE AttentionTile next_share() {
    const u32 cta = ptx::cta_index();
    u32& unit = place_.position;
    if (unit >= shares().first_unit(cta + 1)) return {};
    const u32 in_stream = unit % place_.stream_units;
    if (in_stream == 0) cursor_.rewind();
    const auto [first, count, offset] = cursor_.find(in_stream, units());
    const u32 each = units()(first);
    return shares().take(order_, first.later(offset / each), unit / place_.stream_units, offset % each, unit, cta,
                         p_.slots.rows);
  }

  TILERY_DEVICE void begin_tickets() { place_ = {.position = ptx::cta_index()}; }

  TILERY_DEVICE AttentionTile tile_of_ticket() {
    const bool cuts = C.serves && p_.cuts == KeyCuts::fixed;
    const auto whole_tiles = [&](const Sequence& sequence) {
      return order_.kv_heads * order_.tiles_per_kv_head(sequence.queries);
    };
    const auto [first, count, number] = cursor_.find(place_.position, [&](const Sequence& sequence) {
      return whole_tiles(sequence) * (cuts ? FixedCuts{order_, sequence}.parts() : 1);
    });
    if (count == 0) return {};
    const u32 tiles = count * whole_tiles(first);
    AttentionTile tile = order_.tile(C.serves ? number % tiles : number, first, count);
    if (cuts) FixedCuts{order_, first}.cut(order_, tile, static_cast<int>(number / tiles), p_.slots);
    return tile;
  }

  /// After each tile.
  TILERY_DEVICE void draw_ticket() {
    u32 ticket = 0;
    if (ptx::lane_index() == 0) ticket = p_.ctas + ptx::take_ticket(p_.tickets);
    place_.position = ptx::uniform(ticket);
  }

  /// Whoever drew the last ticket resets the counter.
  TILERY_DEVICE void end_tickets() {
    const bool last = place_.position == cursor_.work() + p_.ctas - 1;
    ptx::store_relaxed_if(last && ptx::lane_index() == 0, p_.tickets, 0);
  }

 private:
  [[nodiscard]] TILERY_DEVICE auto units() const {
    return [this](const Sequence& sequence) { return KeyShares::units(order_, sequence); };
  }
  [[nodiscard]] TILERY_DEVICE KeyShares shares() const { return {place_.stream_units * order_.streams(), p_.ctas}; }

  const AttentionParams& p_;
  AttentionOrder order_;
  SequenceCursor<C.serves> cursor_;
  Dealing& place_;
};

/// The warps that multiply would have to wait for them. Those of packed heads are theirs to read.
template <AttentionConfig C>
TILERY_DEVICE void read_scales(const AttentionParams& p, AttentionTile& tile) {
  const auto of = [&](const HeadScaleParams& scale) { return scale_of(scale, tile.sequence, tile.head, tile.kv_head); };
  if constexpr (C.has_codes()) {
    tile.score_factor = of(p.k_scale) * (size_bytes(C.input) == 1 && !C.serves ? of(p.q_scale) : 1);
    tile.result_factor = of(p.v_scale) * (1 << C.value_shift());
  } else if constexpr (size_bytes(C.output) == 1) {
    tile.result_factor = 1;
  }
  if constexpr (size_bytes(C.output) == 1 && !C.serves)
    tile.result_factor *= inverse_of(p.out_scale, tile.sequence, tile.head, tile.kv_head);
}

}  // namespace tilery
