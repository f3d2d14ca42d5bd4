// A narrow input as the records that the kernel decodes.
#pragma once

#include "plan/gemm_layout.h"

namespace tilery {

/// Whether a kernel can decode blocks that have this side along K.
constexpr bool decodes_blocks_of(int side) { return side == whole_axis || side % WeightForm::mma_k == 0; }

/// What a weight becomes, beside an input that the MMA takes in this type.
constexpr DType decoded_type(DType other) { return is_fp8(other) ? DType::e4m3 : other; }

/// Sorting the columns takes time with the square of K.
inline constexpr std::int64_t max_k_with_group_index = 1 << 20;

/// A global scale is chosen so that the codes and the scales both use their whole range.
bool fills_more_than_fp16(const Format& format);

/// Each form is a family of kernels, so only that of FP8 checkpoints in large blocks does.
constexpr bool may_share_across_rows(const WeightForm& form) {
  return is_fp8(form.element) && form.scale == fp32 && form.blocks == 1;
}

/// The block's columns lie along K.
WeightForm weight_form(DType element, DType scale, BlockShape block, bool has_zeros);
/// That of the records which the input is, or which a call makes of it.
WeightForm weight_form(DType element, const std::optional<ScaleAccess>& scales);

/// A row of it holds the records of 64 rows, and there is always one record at least. It has no data or strides yet.
MatrixBatch record_matrix(const WeightForm& form, std::int64_t rows, std::int64_t length);

}  // namespace tilery
