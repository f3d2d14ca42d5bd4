// How a strip's scores become weights, in either kernel.
#pragma once

#include "attention/sums.cuh"
#include "parts/head_scales.cuh"
#include "parts/score_rules.cuh"

namespace tilery {

template <AttentionConfig C>
using RulesOf = AllRules<C.tile_keys, C.rules, C.serves>;
template <AttentionConfig C>
using BandOf = Band<C.tile_keys, C.serves>;
template <AttentionConfig C>
using SoftmaxOf = OnlineSoftmax<C.tile_keys / 2, C.weight_bits() - C.bias_bits(), C.bias_bits()>;

/// Those that the group with that `row` of the tile may skip, among the first, which hold the last keys. All, if the
/// group lies before the sequence.
template <AttentionConfig C>
TILERY_DEVICE int hidden_blocks(const AttentionOrder& order, const AttentionTile& tile, int row) {
  const WarpRows<C.serves> last{order, tile, tile.row + (row | (C.group_rows - 1))};
  if (!last.has(0)) return tile.blocks;
  const u32 unseen = larger(tile.key_end - (last.query(0) + 1 + tile.shift + order.right), 0);
  return smaller(static_cast<int>(unseen / C.tile_keys), larger(tile.blocks - 1, 0));
}

template <AttentionConfig C>
TILERY_DEVICE RowFactors code_scales(const AttentionParams& p, const AttentionTile& tile,
                                     const WarpRows<C.serves>& rows) {
  const float factor = C.has_codes() ? tile.score_factor : 1;
  if constexpr (!C.serves || size_bytes(C.input) > 1) return {factor, factor};
  const auto of_row = [&](int row) { return scale_of(p.q_scale, tile.sequence, rows.head(row), tile.kv_head); };
  return {factor * of_row(lane_row()), factor * of_row(lane_row() + 8)};
}

/// The weights go to `keep`. No MMA may be adding to the sums.
template <AttentionConfig C, class Keep>
TILERY_DEVICE void weigh_block(SoftmaxOf<C>& softmax, const RulesOf<C>& rules, const BandOf<C>& band,
                               float (&scores)[C.tile_keys / 2], int key, Keep keep, ValueSums<C>& sums,
                               int strip = 0) {
  rules(scores, key);
  const bool is_usual = softmax.is_settled() & !band.hides_any(key);
  if (is_usual && softmax.try_to_add(scores, keep)) [[likely]]
    return;
  band(scores, key);
  sums.rescale(strip, softmax.move_references(scores));
  softmax.add(scores, keep);
}

}  // namespace tilery
