#include "plan/weight_records.h"

#include <algorithm>
#include <numeric>

#include "numbers/code_words.h"
#include "numbers/scale.h"

namespace tilery {

bool fills_more_than_fp16(const Format& format) {
  return numbers::takes_global_scale(format.scale) &&
         numbers::largest(format.element) * numbers::largest(format.scale) > numbers::largest(fp16);
}

WeightForm weight_form(DType element, DType scale, BlockShape block, bool has_zeros) {
  const int block_k = block.columns;
  WeightForm form{.element = stored_element(element),
                  .scale = scale == DType::ue4m3 ? DType::e4m3 : scale,
                  .blocks = block_k == whole_axis ? 1 : WeightForm::step_k / std::gcd(block_k, WeightForm::step_k),
                  .zeros = has_zeros || element == DType::uint8};
  if (block_k == whole_axis) {
    form.shared = SharedScales::along_k;
  } else if (may_share_across_rows(form) && (block.rows == whole_axis || block.rows % WeightForm::rows == 0)) {
    form.shared = SharedScales::across_rows;
  }
  return form;
}

WeightForm weight_form(DType element, const std::optional<ScaleAccess>& scales) {
  if (!scales) return {.element = stored_element(element)};
  if (scales->records.present()) return scales->records;
  // The host does not know how many columns a group index gives each block.
  const int block_k = scales->group_index ? WeightForm::mma_k : scales->block.columns;
  return weight_form(element, scales->blocks.type, {scales->block.rows, block_k}, scales->zeros.has_value());
}

MatrixBatch record_matrix(const WeightForm& form, std::int64_t rows, std::int64_t length) {
  const auto count = [](std::int64_t size, std::int64_t side) {
    return std::max<std::int64_t>(ceil_div(size, side), 1);
  };
  const std::int64_t before_last = count(length, WeightForm::step_k) - 1;
  const auto left_k = static_cast<int>(length - before_last * WeightForm::step_k);
  return {.type = DType::uint8,
          .rows = count(rows, WeightForm::rows),
          .columns = before_last * form.stride_bytes() + form.record_bytes() - form.omitted_bytes(left_k)};
}

}  // namespace tilery
