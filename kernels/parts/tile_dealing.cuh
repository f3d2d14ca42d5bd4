// Which of attention's tiles a CTA gets. Both ways are for a whole warp, which calls `deal` with each tile and then
// with one that has no blocks.
#pragma once

#include "parts/sequence_cursor.cuh"
#include "ptx/atomic.cuh"
#include "ptx/mbarrier.cuh"
#include "schedule/key_cuts.h"

namespace tilery {

/// Tiles differ in length, so a CTA draws the next one as late as it can: when it is `wanted`.
template <bool Serves, class Deal>
TILERY_DEVICE void deal_by_tickets(const AttentionParams& p, const AttentionOrder& order, ptx::Mbarrier& wanted,
                                   Deal deal) {
  const bool cuts = Serves && p.cuts == KeyCuts::fixed;
  const auto whole_tiles = [&](const Sequence& sequence) {
    return order.kv_heads * order.tiles_per_kv_head(sequence.queries);
  };
  SequenceCursor<Serves> cursor{p.sequences};
  u32 ticket = ptx::cta_index();
  TILERY_ROLLED
  for (u32 parity = 0;; parity ^= 1) {
    const auto [first, count, number] = cursor.find(ticket, [&](const Sequence& sequence) {
      return whole_tiles(sequence) * (cuts ? FixedCuts{order, sequence}.parts() : 1);
    });
    AttentionTile tile{};
    if (count > 0) {
      const u32 tiles = count * whole_tiles(first);
      tile = order.tile(Serves ? number % tiles : number, first, count);
      if (cuts) FixedCuts{order, first}.cut(order, tile, static_cast<int>(number / tiles), p.slots);
    }
    deal(tile);
    if (count == 0) break;
    wanted.wait(parity);
    if (ptx::lane_index() == 0) ticket = p.ctas + ptx::take_ticket(p.tickets);
    ticket = ptx::uniform(ticket);
  }
  // A ticket is drawn after each tile, so this is the last.
  const bool last = ticket == cursor.work() + p.ctas - 1;
  ptx::store_relaxed_if(last && ptx::lane_index() == 0, p.tickets, 0);
}

/// Every CTA adds up the lengths for itself, so they need no table and share nothing.
template <class Deal>
TILERY_DEVICE void deal_by_shares(const AttentionParams& p, const AttentionOrder& order, Deal deal) {
  const auto units = [&](const Sequence& sequence) { return KeyShares::units(order, sequence); };
  SequenceCursor<true> cursor{p.sequences};
  cursor.find(~0U, units);
  const u32 stream_units = cursor.work();
  const KeyShares shares{stream_units * order.streams(), p.ctas};
  const u32 cta = ptx::cta_index();
  u32 unit = shares.first_unit(cta);
  cursor.rewind();
  TILERY_ROLLED
  for (bool more = true; more;) {
    more = unit < shares.first_unit(cta + 1);
    AttentionTile tile{};
    if (more) {
      if (unit % stream_units == 0) cursor.rewind();
      const auto [first, count, offset] = cursor.find(unit % stream_units, units);
      const u32 each = units(first);
      tile =
          shares.take(order, first.later(offset / each), unit / stream_units, offset % each, unit, cta, p.slots.rows);
    }
    deal(tile);
  }
}

}  // namespace tilery
