#include "reference/block_scales.h"

#include <algorithm>

namespace tilery::reference {

BlockScales::BlockScales(const Scaling& scaling, std::int64_t batch) : layout_(scaling.layout) {
  const Scaling& stored = scaling.is_transposed ? scaling.transposed() : scaling;
  scales_ = matrix_at(stored.scales, batch);
  if (stored.zeros) zeros_ = matrix_at(*stored.zeros, batch);
  if (stored.group_index) group_index_ = matrix_at(*stored.group_index, batch);
  block_ = stored.block;
  blocks_across_ = stored.scales.shape[-1];
}

std::byte* BlockScales::address(std::int64_t down, std::int64_t across) const {
  if (layout_ == ScaleLayout::rows) return scales_.address(down, across);
  const std::int64_t in_tile = down % 32 * 16 + down % 128 / 32 * 4 + across % 4;
  return scales_.address(down / 128, across / 4) + in_tile * size_bytes(scales_.dtype);
}

std::int64_t BlockScales::block_across(std::int64_t column) const {
  if (!group_index_) return column / block_.columns;
  return std::clamp<std::int64_t>(read_unaligned<std::int32_t>(group_index_->address(0, column)), 0,
                                  blocks_across_ - 1);
}

}  // namespace tilery::reference
