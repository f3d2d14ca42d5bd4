#include "plan/attention_cuts.h"

#include <algorithm>
#include <limits>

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

CutPlan plan_cuts(const AttentionOperands& operands, const AttentionOrder& order, bool serves, u32 sms) {
  const u64 tiles = most_tiles(operands, order) * order.streams();
  const CutPlan uncut{.ctas = static_cast<u32>(std::min<u64>(tiles, sms))};
  if (!serves || !operands.may_cut_keys || tiles == 0) return uncut;
  if (!operands.has_cache() && !operands.batch_invariant && operands.capacity() < fewest_keys_to_cut) return uncut;

  const bool packed = operands.cu_seqlens_q.has_value();
  const bool alike = !packed && !operands.cache_seqlens;
  const Sequence longest{.queries = static_cast<int>(operands.q.shape[1]), .keys = most_keys(operands)};
  const int most_blocks = ceil_div(std::max(longest.keys, 1), order.tile_keys);
  const u32 tile_units = alike ? KeyShares::tile_units(order, longest) : ceil_div(most_blocks, KeyShares::unit_blocks);
  const u32 row_tiles = order.row_tiles(static_cast<int>(mean_queries(operands)));

  // Shares do not keep K and V in L2 from one tile of a sequence to the next, as tickets do.
  const bool suits_shares = row_tiles <= 2 || tiles <= sms;
  // They would also cut short sequences and prompts that are packed among others, which must keep their bits.
  const bool keeps_bits = operands.batch_invariant || (packed && !operands.has_cache());
  if (suits_shares && !keeps_bits && tiles * tile_units <= std::numeric_limits<u32>::max() / sms) {
    const auto units = static_cast<u32>(tiles * tile_units);
    const u64 usual_tiles = std::max<u64>(u64{row_tiles} * operands.sequences() * order.streams(), 1);
    const u32 ctas = std::min(sharing_ctas(usual_tiles, order.streams(), sms), units);
    const bool cuts = alike ? cuts_any_tile({units, ctas}, ctas, tile_units) : tile_units > 1 && ctas > 1;
    const int slot_rows = std::min(order.tile_q, order.rows(longest.queries));
    return {KeyCuts::stream_k, ctas, slot_rows, cuts ? std::int64_t{KeyShares::slots(ctas)} * slot_rows : 0};
  }

  // Packed among long sequences, there may be one of few queries and many keys.
  if (!operands.batch_invariant && !packed) return uncut;
  const int queries = packed ? 1 : longest.queries;
  const int parts = std::min(FixedCuts::most_results / queries, ceil_div(most_blocks, FixedCuts::least_blocks));
  if (parts <= 1 || operands.sequences() == 0) return uncut;
  const int slot_rows = order.rows(packed ? FixedCuts::most_results : queries * parts);
  return {KeyCuts::fixed, static_cast<u32>(std::min<u64>(tiles * parts, sms)), slot_rows,
          operands.sequences() * order.streams() * slot_rows};
}

}  // namespace tilery
