#pragma once

#include "parts/attention_params.h"

namespace tilery {

/// Which query and head each row of attention's tile is, counted from a warp's first. Unless it `Packs`, a tile has
/// one head.
template <bool Packs>
class WarpRows {
 public:
  /// `first` is among the rows of the sequence.
  TILERY_DEVICE WarpRows(const AttentionOrder& order, const AttentionTile& tile, int first)
      : heads_(order.packed_heads), head_(tile.head), first_(first) {}

  [[nodiscard]] TILERY_DEVICE int in_sequence(int row) const { return first_ + row; }
  /// Otherwise it lies before the sequence.
  [[nodiscard]] TILERY_DEVICE bool has(int row) const { return in_sequence(row) >= 0; }

  [[nodiscard]] TILERY_DEVICE int query(int row) const {
    return Packs ? static_cast<int>(split(row).quotient) : in_sequence(row);
  }

  [[nodiscard]] TILERY_DEVICE int head(int row) const {
    return head_ + (Packs ? static_cast<int>(split(row).remainder) : 0);
  }

  [[nodiscard]] TILERY_DEVICE char* in(const HeadTensor& tensor, int origin, int row) const {
    return tensor.at(origin, head(row), query(row));
  }

 private:
  [[nodiscard]] TILERY_DEVICE Division split(int row) const { return heads_.divide(larger(in_sequence(row), 0)); }

  const Divider& heads_;
  int head_;
  int first_;
};

}  // namespace tilery
