#include "plan/gemm_layout.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <utility>

#include "core/text.h"

namespace tilery {
namespace {

constexpr std::int64_t max_tma_stride_bytes = std::int64_t{1} << 40;

MatrixBatch matrix_batch(const TensorView& view) {
  // The stride of an axis with one element or none is arbitrary, and may even overflow.
  const auto stride_bytes = [&](int axis) {
    return view.shape[axis] > 1 && !view.empty() ? view.strides[axis] * size_bytes(view.dtype) : 0;
  };
  MatrixBatch matrix{.data = static_cast<char*>(view.data),
                     .type = view.dtype,
                     .rows = view.shape[-2],
                     .columns = view.shape[-1],
                     .row_stride_bytes = stride_bytes(-2),
                     .column_stride_bytes = stride_bytes(-1)};
  for (int axis = view.rank() - 3, kept = 0; axis >= 0; --axis) {
    if (view.shape[axis] > 1) matrix.batch_stride_bytes[kept++] = stride_bytes(axis);
  }
  return matrix;
}

bool continues_rows(const MatrixBatch& matrix) {
  return matrix.rows == 1 || matrix.batch_stride_bytes[0] == matrix.rows * matrix.row_stride_bytes;
}

void drop_innermost(PerBatchAxis& values) {
  std::shift_left(values.begin(), values.end(), 1);
  values.back() = 0;
}

void absorb_innermost_axis(MatrixBatch& matrix, std::int64_t size) {
  if (matrix.rows == 1) matrix.row_stride_bytes = matrix.batch_stride_bytes[0];
  matrix.rows *= size;
  drop_innermost(matrix.batch_stride_bytes);
}

bool valid_tma_stride(std::int64_t bytes) {
  return bytes > 0 && bytes < max_tma_stride_bytes && bytes % tma_alignment_bytes == 0;
}

}  // namespace

std::int64_t BatchSizes::count() const {
  return std::accumulate(sizes.begin(), sizes.begin() + axes, std::int64_t{1}, std::multiplies{});
}

MatrixBatch MatrixBatch::transposed() const {
  MatrixBatch result = *this;
  std::swap(result.rows, result.columns);
  std::swap(result.row_stride_bytes, result.column_stride_bytes);
  return result;
}

GemmLayout gemm_layout(const GemmOperands& operands) {
  GemmLayout layout{
      .a = matrix_batch(operands.a), .b = matrix_batch(operands.b).transposed(), .d = matrix_batch(operands.d)};
  if (operands.c) layout.c = matrix_batch(*operands.c);
  for (int axis = operands.d.rank() - 3; axis >= 0; --axis) {
    if (operands.d.shape[axis] > 1) layout.batch.sizes[layout.batch.axes++] = operands.d.shape[axis];
  }
  return layout;
}

void fold_batch_into_m(GemmLayout& layout) {
  auto& [batch, a, b, d, c] = layout;
  while (batch.axes > 0 && b.batch_stride_bytes[0] == 0 && valid_tma_stride(a.batch_stride_bytes[0]) &&
         a.rows * batch.sizes[0] <= max_extent && continues_rows(a) && continues_rows(d) &&
         (!c || continues_rows(*c))) {
    absorb_innermost_axis(a, batch.sizes[0]);
    absorb_innermost_axis(d, batch.sizes[0]);
    if (c) absorb_innermost_axis(*c, batch.sizes[0]);
    drop_innermost(b.batch_stride_bytes);
    drop_innermost(batch.sizes);
    --batch.axes;
  }
}

std::optional<TmaAddressing> tma_addressing(const MatrixBatch& matrix, const BatchSizes& batch) {
  if (matrix.columns > 1 && matrix.column_stride_bytes != size_bytes(matrix.type)) return {};
  if (reinterpret_cast<std::uintptr_t>(matrix.data) % tma_alignment_bytes != 0) return {};

  TmaAddressing tma{.row_stride_bytes = matrix.rows > 1 ? matrix.row_stride_bytes : tma_alignment_bytes, .slices = 1};
  for (int axis = 0; axis < batch.axes; ++axis) {
    tma.slice_stride_bytes = std::gcd(tma.slice_stride_bytes, matrix.batch_stride_bytes[axis]);
  }
  if (tma.slice_stride_bytes == 0) tma.slice_stride_bytes = tma.row_stride_bytes;
  if (!valid_tma_stride(tma.row_stride_bytes) || !valid_tma_stride(tma.slice_stride_bytes)) return {};

  for (int axis = 0; axis < batch.axes; ++axis) {
    tma.batch_stride_slices[axis] = matrix.batch_stride_bytes[axis] / tma.slice_stride_bytes;
    const std::int64_t reach = tma.batch_stride_slices[axis] * (batch.sizes[axis] - 1);
    tma.slices += std::abs(reach);
    tma.first_slice -= std::min<std::int64_t>(reach, 0);
  }
  if (tma.slices > max_extent) return {};
  tma.base = matrix.data - tma.first_slice * tma.slice_stride_bytes;
  return tma;
}

Placement place_input(const MatrixBatch& input, const BatchSizes& batch) {
  if (input.columns == 0 || tma_addressing(input, batch)) return {.k_major = true};
  if (tma_addressing(input.transposed(), batch)) return {.k_major = false};
  // The copy keeps the closer-packed axis dense, so that it reads in order.
  const bool rows_are_closer =
      input.row_stride_bytes != 0 && std::abs(input.row_stride_bytes) < std::abs(input.column_stride_bytes);
  return {.k_major = !rows_are_closer, .repacked = true};
}

PackedCopy packed_copy(const MatrixBatch& matrix, const BatchSizes& batch) {
  const std::int64_t element_bytes = size_bytes(matrix.type);
  PackedCopy copy{
      .matrix = {.type = matrix.type,
                 .rows = matrix.rows,
                 .columns = matrix.columns,
                 .row_stride_bytes = round_up<std::int64_t>(matrix.columns * element_bytes, tma_alignment_bytes),
                 .column_stride_bytes = element_bytes}};
  std::int64_t bytes = matrix.rows * copy.matrix.row_stride_bytes;
  for (int axis = 0; axis < batch.axes; ++axis) {
    if (matrix.batch_stride_bytes[axis] == 0) continue;
    copy.matrix.batch_stride_bytes[axis] = bytes;
    if (__builtin_mul_overflow(bytes, batch.sizes[axis], &bytes)) bytes = max_tma_stride_bytes;
  }
  if (bytes >= max_tma_stride_bytes) {
    throw OutOfMemory(concat("gemm: an input of ", matrix.rows, " x ", matrix.columns,
                             " elements has strides that TMA cannot follow, "
                             "and a dense copy of its batch would take ",
                             Bytes{max_tma_stride_bytes}, " or more. Split the problem."));
  }
  copy.bytes = bytes;
  return copy;
}

}  // namespace tilery
