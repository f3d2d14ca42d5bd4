#include "plan/attention_cuts.h"

#include <algorithm>
#include <limits>

#include "plan/attention_tiles.h"
#include "schedule/key_cuts.h"

namespace tilery {
namespace {

/// At most, in one stream.
u64 most_tiles(const AttentionOperands& operands, const AttentionOrder& order) {
  const auto queries = static_cast<int>(operands.q.shape[1]);
  const u64 whole = u64{order.row_tiles(queries)} * operands.q.shape[0];
  return whole + (operands.cu_seqlens_q && queries > 0 ? operands.sequences() + 1 : 0);
}

/// Memory is as fast with a tenth fewer. So the first choice is a number that cuts tiles of one length evenly or not at
/// all, and the second is one that cuts all streams alike.
u32 sharing_ctas(u64 tiles, u32 streams, u32 sms) {
  const u32 least = sms - sms / 10;
  const u32 most = sms / streams * streams;
  for (u32 ctas = most; ctas >= least; ctas -= streams) {
    if (tiles % ctas == 0 || ctas % tiles == 0) return ctas;
  }
  return most >= least ? most : sms;
}

bool cuts_any_tile(const KeyShares& shares, u32 ctas, u32 tile_units) {
  for (u32 cta = 1; cta < ctas; ++cta) {
    if (shares.first_unit(cta) % tile_units != 0) return true;
  }
  return false;
}

}  // namespace

int most_keys(const AttentionOperands& operands) {
  const std::int64_t added = operands.new_k ? operands.new_k->shape[1] : 0;
  return static_cast<int>(std::min(operands.capacity(), operands.cached + added));
}

std::int64_t mean_queries(const AttentionOperands& operands) {
  return ceil_div(operands.q.shape[1], operands.cu_seqlens_q ? std::max<std::int64_t>(operands.sequences(), 1) : 1);
}

bool may_have_fixed_cuts(const AttentionOperands& operands, int target) {
  if (operands.capacity() <= FixedCuts::least_blocks * narrowest_block(target)) return false;
  if (!operands.cu_seqlens_q) return 2 * operands.q.shape[1] <= FixedCuts::most_results;
  return !operands.shares_boundaries();
}

CutPlan plan_cuts(const AttentionOperands& operands, const AttentionOrder& order, bool serves, u32 sms) {
  const u64 tiles = most_tiles(operands, order) * order.streams();
  const CutPlan uncut{.ctas = static_cast<u32>(std::min<u64>(tiles, sms))};
  if (!serves || !operands.may_cut_keys || tiles == 0) return uncut;

  const bool packed = operands.cu_seqlens_q.has_value();
  const bool alike = !packed && !operands.cache_seqlens;
  const Sequence longest{.queries = static_cast<int>(operands.q.shape[1]), .keys = most_keys(operands)};
  const int most_blocks = ceil_div(std::max(longest.keys, 1), order.tile_keys);
  const u32 tile_units = alike ? KeyShares::tile_units(order, longest) : ceil_div(most_blocks, KeyShares::unit_blocks);
  const u32 row_tiles = order.row_tiles(static_cast<int>(mean_queries(operands)));

  // Shares do not keep K and V in L2 from one tile of a sequence to the next, as tickets do.
  const bool suits_shares = row_tiles <= 2 || tiles <= sms;
  // Without a cache, a sequence's bits never depend on the others.
  const bool keeps_bits = operands.batch_invariant || !operands.has_cache();
  if (suits_shares && !keeps_bits && tiles * tile_units <= std::numeric_limits<u32>::max() / sms) {
    const auto units = static_cast<u32>(tiles * tile_units);
    const u64 usual_tiles = std::max<u64>(u64{row_tiles} * operands.sequences() * order.streams(), 1);
    const u32 ctas = std::min(sharing_ctas(usual_tiles, order.streams(), sms), units);
    const bool cuts = alike ? cuts_any_tile({units, ctas}, ctas, tile_units) : tile_units > 1 && ctas > 1;
    const int slot_rows = std::min(order.tile_q, order.rows(longest.queries));
    return {KeyCuts::stream_k, ctas, {.rows = slot_rows}, cuts ? std::int64_t{KeyShares::slots(ctas)} * slot_rows : 0};
  }

  // Packed among long sequences, there may be one of few queries and many keys.
  if (!keeps_bits && !packed) return uncut;
  const int queries = packed ? 1 : longest.queries;
  const int parts = std::min(FixedCuts::most_results / queries, ceil_div(most_blocks, FixedCuts::least_blocks));
  if (parts <= 1 || operands.sequences() == 0) return uncut;
  CutSlots slots{.rows = order.rows(packed ? FixedCuts::most_results : queries * parts)};
  std::int64_t count = operands.sequences();
  const int part_keys = FixedCuts::least_blocks * order.tile_keys;
  if (operands.has_packed_keys() && operands.capacity() / part_keys < count) {
    slots.keys = part_keys;
    count = operands.capacity() / part_keys;
  }
  const u32 ctas = alike ? sharing_ctas(tiles * parts, order.streams(), sms) : sms;
  return {KeyCuts::fixed, static_cast<u32>(std::min<u64>(tiles * parts, ctas)), slots,
          count * order.streams() * slots.rows};
}

}  // namespace tilery
