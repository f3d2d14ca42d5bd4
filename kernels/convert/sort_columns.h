#pragma once

#include "convert/record_params.h"

namespace tilery {

/// A thread lists the columns of one block, in their own order. Where its list starts follows from the number of
/// columns in lower blocks alone, so it needs nothing of the other threads.
TILERY_HOST_DEVICE void sort_columns(const RecordPlace& place) {
  constexpr int granule = WeightForm::mma_k;
  const RecordParams& p = place.p;
  const int block = place.across * p.threads + place.thread;
  if (block >= p.given.blocks_across) return;
  const auto start = [&](int of_block, int columns_before) {
    return p.pads_blocks ? (columns_before / granule + of_block) * granule : columns_before;
  };

  int before = 0;
  for (int column = 0; column < p.given.k; ++column) before += place.given.block_of_column(column) < block ? 1 : 0;
  const MatrixAt positions(p.positions, p.batch, place.matrix);
  const int first = start(block, before);
  int position = first;
  for (int column = 0; column < p.given.k; ++column) {
    if (place.given.block_of_column(column) != block) continue;
    if (positions.exists()) positions.at<int>(0, column) = position;
    place.order.at<int>(0, position++) = column;
  }
  for (const int end = start(block + 1, before + position - first); position < end; ++position)
    place.order.at<int>(0, position) = -1;
}

}  // namespace tilery
