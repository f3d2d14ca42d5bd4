#include "ops/kernel_params.h"

#include <algorithm>
#include <limits>

namespace tilery {
namespace {

BatchShape batch_shape(const BatchSizes& batch) {
  BatchShape shape{.axes = batch.axes};
  for (int axis = 0; axis < batch.axes; ++axis) shape.sizes[axis] = Divider(static_cast<u32>(batch.sizes[axis]));
  return shape;
}

StridedMatrix strided_matrix(const MatrixBatch& matrix) {
  StridedMatrix result{.data = matrix.data,
                       .row_stride_bytes = matrix.row_stride_bytes,
                       .column_stride_bytes = matrix.column_stride_bytes,
                       .type = matrix.type};
  std::ranges::copy(matrix.batch_stride_bytes, result.batch_stride_bytes);
  return result;
}

/// Each box is `box_rows` rows of a panel.
TmaMatrix tma_matrix(Driver& driver, const MatrixBatch& matrix, const TmaAddressing& tma, int box_rows) {
  const auto as_u64 = [](std::int64_t value) { return static_cast<std::uint64_t>(value); };
  const int element_bytes = size_bytes(matrix.type);
  TmaMatrix result{
      .map = driver.encode({.base = tma.base,
                            .element_bytes = element_bytes,
                            .rank = 3,
                            .sizes = {as_u64(matrix.columns), as_u64(matrix.rows), as_u64(tma.slices)},
                            .stride_bytes = {as_u64(tma.row_stride_bytes), as_u64(tma.slice_stride_bytes)},
                            .box = {static_cast<u32>(panel_row_bytes / element_bytes), static_cast<u32>(box_rows), 1},
                            .swizzle_bytes = panel_row_bytes}),
      .first_slice = static_cast<int>(tma.first_slice)};
  std::ranges::copy(tma.batch_stride_slices, result.batch_stride_slices);
  return result;
}

/// With K = 0 the kernel still takes one step. It reads past the end of a map of one element near `anywhere`, which
/// gives zeros and touches no memory.
TmaMatrix zeros(Driver& driver, char* anywhere, int box_rows) {
  const TmaAddressing past_the_end{.base = anywhere - reinterpret_cast<std::uintptr_t>(anywhere) % tma_alignment_bytes,
                                   .row_stride_bytes = tma_alignment_bytes,
                                   .slice_stride_bytes = tma_alignment_bytes,
                                   .slices = 1,
                                   .first_slice = 1};
  return tma_matrix(driver, {.rows = 1, .columns = 1}, past_the_end, box_rows);
}

bool rows_are_vectors(const MatrixBatch& matrix) {
  std::int64_t offsets = reinterpret_cast<std::intptr_t>(matrix.data) | matrix.row_stride_bytes;
  for (const std::int64_t stride : matrix.batch_stride_bytes) offsets |= stride;
  return offsets % tma_alignment_bytes == 0 && matrix.column_stride_bytes == size_bytes(matrix.type);
}

EpilogueParams epilogue_params(Driver& driver, const GemmOperands& operands, const GemmLayout& layout) {
  EpilogueParams params{.d = strided_matrix(layout.d),
                        .rows = static_cast<int>(layout.d.rows),
                        .columns = static_cast<int>(layout.d.columns),
                        .alpha = static_cast<float>(operands.alpha),
                        .beta = static_cast<float>(operands.beta)};
  if (const auto tma = tma_addressing(layout.d, layout.batch)) {
    params.d_tma = tma_matrix(driver, layout.d, *tma, Sm90Config::warp_rows);
    // TMA would write past a row that ends inside a 16-byte unit, so it must not see such a row's last panel.
    const bool whole_units = params.columns * std::int64_t{size_bytes(layout.d.type)} % tma_alignment_bytes == 0;
    params.tma_columns = whole_units ? std::numeric_limits<int>::max() : params.columns;
  }
  if (layout.c) {
    params.c = strided_matrix(*layout.c);
    params.c_in_vectors = rows_are_vectors(*layout.c);
  }
  if (const auto& bias = operands.bias) {
    params.bias = static_cast<const char*>(bias->data);
    params.bias_stride_bytes = bias->shape[0] > 1 ? bias->strides[0] * size_bytes(bias->dtype) : 0;
    params.bias_type = bias->dtype;
  }
  return params;
}

}  // namespace

Sm90Params sm90_params(Driver& driver, const GemmOperands& operands, const GemmLayout& layout, const Sm90Plan& plan,
                       const TileSchedule& schedule) {
  const auto input = [&](const MatrixBatch& matrix, bool k_major, int tile_extent, int sharers) {
    const int box_rows = (k_major ? tile_extent : Sm90Config::tile_k) / sharers;
    if (matrix.columns == 0) return zeros(driver, layout.d.data, box_rows);
    const MatrixBatch oriented = Placement{.k_major = k_major}.orient(matrix);
    return tma_matrix(driver, oriented, tma_addressing(oriented, layout.batch).value(), box_rows);
  };
  return {.a = input(layout.a, plan.config.a_k_major, plan.config.tile_m, plan.cluster.n),
          .b = input(layout.b, plan.config.b_k_major, plan.config.tile_n, plan.cluster.m),
          .epilogue = epilogue_params(driver, operands, layout),
          .schedule = schedule,
          .batch = batch_shape(layout.batch),
          .stages = static_cast<u32>(plan.stages)};
}

}  // namespace tilery
