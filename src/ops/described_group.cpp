#include "ops/described_group.h"

#include "groups/params.h"
#include "ops/check_quantized.h"

namespace tilery {
namespace {

GroupMatrix group_matrix(const MatrixBatch& matrix) {
  const int element_bytes = size_bytes(matrix.type);
  return {matrix.data, matrix.row_stride_bytes / element_bytes, matrix.column_stride_bytes / element_bytes};
}

TensorView view_of(const GroupMatrix& matrix, DType type, std::int64_t rows, std::int64_t columns, Device device) {
  return {const_cast<void*>(matrix.data), type, {rows, columns}, {matrix.row_stride, matrix.column_stride}, device};
}

TensorView with_plane(TensorView view, const void* imaginary) {
  if (is_planar(view.dtype)) view.imaginary = const_cast<void*>(imaginary);
  return view;
}

GroupMatrix transposed(const GroupMatrix& matrix) { return {matrix.data, matrix.column_stride, matrix.row_stride}; }

GroupMatrix scale_matrix(const ScaleAccess& scales) {
  return scales.interleaved ? GroupMatrix{scales.blocks.data} : group_matrix(scales.blocks);
}

/// The codes and the scales are extent by K.
Quantized with_scales(const TensorView& codes, const GroupMatrix& scales, const float* global_scale,
                      const GroupInput& input) {
  const Format format{input.type, input.scale_type, input.block.value_or(BlockShape{})};
  const auto blocks = [&](int axis, int side) { return ceil_div<std::int64_t>(codes.shape[axis], side); };
  Quantized result{.codes = codes,
                   .scales = view_of(scales, format.scale, blocks(0, format.block.rows),
                                     blocks(1, format.block.columns), codes.device),
                   .format = format,
                   .columns = codes.shape[1],
                   .scale_layout = input.scale_layout};
  if (input.type == DType::e2m1) result.codes.shape[1] = blocks(1, 2);
  if (input.scale_layout == ScaleLayout::interleaved) {
    const Dims padded = padded_to_tiles(result.scales.shape);
    result.scales = TensorView(scales.data, format.scale, {padded[0] * padded[1]}, codes.device);
  }
  if (global_scale != nullptr) result.global_scale = TensorView(global_scale, fp32, {1}, codes.device);
  return result;
}

}  // namespace

bool has_short_blocks(const GroupInput& input) {
  return input.block == formats::nvfp4.block || input.block == formats::mxfp4.block;
}

int k_multiple(DType a, DType b) {
  if (a != DType::e2m1 && b != DType::e2m1) return 1;
  return a == b ? 2 : DescribeParams::padded_k;
}

bool copies_inputs(const DeviceGroups& groups, const GemmChoices& choices) {
  const bool splits = choices.precision ? bands(*choices.precision) > 0 : choices.promotion_interval.has_value();
  return is_complex(groups.a.type) || (groups.a.type == fp32 && splits);
}

GroupDescription description(const GemmOperands& operands, const GemmLayout& layout) {
  const auto codes = [](const MatrixBatch& input, const std::optional<ScaleAccess>& scales) {
    return scales && scales->records.present() ? scales->blocks : input;
  };
  GroupDescription group{.m = static_cast<int>(layout.a.rows),
                         .n = static_cast<int>(layout.b.rows),
                         .k = static_cast<int>(layout.a.columns),
                         .alpha = static_cast<float>(operands.alpha),
                         .beta = static_cast<float>(operands.beta),
                         .a = group_matrix(codes(layout.a, layout.a_scales)),
                         .b = group_matrix(codes(layout.b, layout.b_scales).transposed()),
                         .d = group_matrix(layout.d),
                         .c = group_matrix(layout.c.value_or(MatrixBatch{}))};
  if (operands.d.dtype == fp64) group.beta = operands.c ? 1 : 0;  // It only says whether there is a C.
  if (const auto& bias = operands.bias) group.bias = {bias->data, 0, bias->shape[0] > 1 ? bias->strides[0] : 0};
  if (const auto& scales = layout.a_scales) {
    group.a_scales = scale_matrix(*scales);
    group.a_global_scale = static_cast<const float*>(scales->global_scale);
  }
  if (const auto& scales = layout.b_scales) {
    group.b_scales = transposed(scale_matrix(*scales));
    group.b_global_scale = static_cast<const float*>(scales->global_scale);
  }
  return group;
}

GemmGroup tensors_of(const DescribedGroup& group, const DeviceGroups& common) {
  const Device device = common.device;
  const ImaginaryDescription& imaginary = group.imaginary;
  const TensorView a = with_plane(view_of(group.a, common.a.type, group.m, group.k, device), imaginary.a);
  const TensorView b = with_plane(view_of(group.b, common.b.type, group.k, group.n, device), imaginary.b);
  GemmGroup result{.a = common.conjugate_a ? a.conjugated() : a,
                   .b = common.conjugate_b ? b.conjugated() : b,
                   .d = with_plane(view_of(group.d, common.d_type, group.m, group.n, device), imaginary.d),
                   .alpha = group.alpha,
                   .alpha_imaginary = imaginary.alpha};
  // An empty input needs no scales, but e2m1 is never plain.
  const auto is_scaled = [](const GroupInput& input, const TensorView& codes) {
    return has_short_blocks(input) || (input.block && !codes.empty());
  };
  if (is_scaled(common.a, a)) result.a = with_scales(a, group.a_scales, group.a_global_scale, common.a);
  if (is_scaled(common.b, b))
    result.b = with_scales(b.transposed(), transposed(group.b_scales), group.b_global_scale, common.b).transposed();
  if ((group.beta != 0 || imaginary.beta != 0) && !result.d.empty()) {
    result.beta = group.beta;
    result.beta_imaginary = imaginary.beta;
    const TensorView c = view_of(group.c, common.c_type.value_or(common.d_type), group.m, group.n, device);
    if (c.data != nullptr) result.c = with_plane(c, imaginary.c);
  }
  if (group.bias.data != nullptr) {
    const TensorView bias(group.bias.data, common.bias_type.value_or(common.d_type), {group.n},
                          {group.bias.column_stride}, device);
    result.bias = with_plane(bias, imaginary.bias);
  }
  return result;
}

}  // namespace tilery
