#include "plan/weight_records.h"

#include <algorithm>
#include <numeric>

namespace tilery {

WeightForm weight_form(DType element, const std::optional<ScaleAccess>& scales) {
  if (!scales) return {.element = element};
  const int block_k = scales->block.columns == whole_axis ? WeightForm::step_k : scales->block.columns;
  return {.element = stored_element(element),
          .scale = scales->blocks.type == DType::ue4m3 ? DType::e4m3 : scales->blocks.type,
          .blocks = WeightForm::step_k / std::gcd(block_k, WeightForm::step_k),
          .zeros = scales->zeros || element == DType::uint8};
}

PackedCopy weight_records(const MatrixBatch& codes, const std::optional<ScaleAccess>& scales, const BatchSizes& batch) {
  const auto steps = std::max<std::int64_t>(ceil_div<std::int64_t>(codes.columns, WeightForm::step_k), 1);
  MatrixBatch records{.type = DType::uint8,
                      .rows = ceil_div<std::int64_t>(codes.rows, WeightForm::rows),
                      .columns = steps * weight_form(codes.type, scales).record_bytes(),
                      .batch_stride_bytes = codes.batch_stride_bytes};
  for (int axis = 0; scales && axis < batch.axes; ++axis) {
    if (scales->vary_along(axis)) records.batch_stride_bytes[axis] = 1;
  }
  return packed_copy(records, batch);
}

}  // namespace tilery
