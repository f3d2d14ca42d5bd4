#include "plan/gemm_layout.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <utility>

#include "convert/repack_params.h"
#include "core/text.h"
#include "plan/blackwell_inputs.h"
#include "plan/blackwell_route.h"
#include "plan/complex_layout.h"
#include "plan/weight_records.h"

namespace tilery {
namespace {

/// Sizes play no part, so that they all share their kernels.
ScaleKind scale_kind(const std::optional<ScaleAccess>& scales) {
  const BlockShape block = scales ? scales->block : BlockShape{};
  if (block.columns == whole_axis) return block.rows == whole_axis ? ScaleKind::tensor : ScaleKind::rows;
  const bool wide = block.rows == whole_axis || block.rows % GemmConfig::wide_block == 0;
  return wide ? ScaleKind::blocks : ScaleKind::row_blocks;
}

bool continues_rows(const MatrixBatch& matrix) {
  return matrix.rows == 1 || matrix.batch_stride_bytes[0] == matrix.rows * matrix.row_stride_bytes;
}

bool continues_rows(const std::optional<ScaleAccess>& scales) {
  if (!scales) return true;
  if (scales->interleaved) return false;
  const bool all_alike = scales->blocks.row_stride_bytes == 0 && scales->blocks.batch_stride_bytes[0] == 0;
  return all_alike || (scales->block.rows == 1 && continues_rows(scales->blocks));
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

/// `other` is the type in which the MMA takes the input that is not decoded.
void set_weight(GemmProblem& problem, const GemmLayout& layout, bool is_b, DType other) {
  problem.weight_is_b = is_b;
  problem.weight_element = is_b ? layout.b.type : layout.a.type;
  problem.weight = weight_form(problem.weight_element, is_b ? layout.b_scales : layout.a_scales);
  problem.input = problem.b_input = other;
  (is_b ? problem.b_input : problem.input) = decoded_type(other);
  (is_b ? problem.b_scales : problem.a_scales) = ScaleKind::tensor;
}

/// The ups must begin where a block of scales does and, unless the kernel `takes_dense_rows` as they lie, where TMA can
/// start a box.
void allow_for_halves(GemmProblem& problem, bool takes_dense_rows) {
  const std::int64_t gates = problem.n / 2;
  if (problem.b_scales == ScaleKind::blocks && gates % GemmConfig::wide_block != 0)
    problem.b_scales = ScaleKind::row_blocks;
  if (takes_dense_rows) return;
  if (!problem.b_k_major && gates * size_bytes(problem.b_input) % tma_alignment_bytes != 0) {
    problem.b_k_major = true;
    problem.b_alignment_bytes = 0;
  }
  // cp.async loads no halves, and but for tcgen05 it loads both inputs or neither.
  if (problem.b_alignment_bytes < tma_alignment_bytes) problem.b_alignment_bytes = 0;
  if (problem.a_alignment_bytes < tma_alignment_bytes && !problem.is_tcgen05()) problem.a_alignment_bytes = 0;
}

bool has_dense_rows(const MatrixBatch& matrix) {
  return !matrix.parts && (matrix.columns <= 1 || matrix.column_stride_bytes == size_bytes(matrix.type));
}

/// Of rows that TMA cannot load, even if they are aligned enough for it.
int alignment_without_tma(const MatrixBatch& matrix) { return row_alignment_bytes(matrix, tma_alignment_bytes / 2); }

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
  if (parts) {
    const int negated = parts->negated;
    result.parts = {.imaginary_offset_bytes = parts->imaginary_offset_bytes,
                    .doubles_rows = parts->doubles_columns,
                    .doubles_columns = parts->doubles_rows,
                    .negated = static_cast<unsigned char>((negated & 9) | (negated & 2) << 1 | (negated & 4) >> 1)};
  }
  return result;
}

std::int64_t MatrixBatch::extra_bytes(int row, int column) const {
  if (!parts) return 0;
  return part_offset_bytes(parts->doubles_rows ? row : 0, parts->doubles_columns ? column : 0,
                           parts->imaginary_offset_bytes, row_stride_bytes, column_stride_bytes);
}

GemmLayout GemmLayout::swapped() const {
  return {.batch = batch,
          .a = b,
          .b = a,
          .d = d.transposed(),
          .c = c ? std::optional(c->transposed()) : std::nullopt,
          .a_scales = b_scales,
          .b_scales = a_scales,
          .sparse = other(sparse),
          .expanded = other(expanded),
          .blackwell = blackwell};
}

BatchSizes batch_sizes(const TensorView& view) {
  BatchSizes batch;
  for (int axis = view.rank() - 3; axis >= 0; --axis) {
    if (view.shape[axis] > 1) batch.sizes[batch.axes++] = view.shape[axis];
  }
  return batch;
}

std::int64_t stride_bytes(const TensorView& view, int axis) {
  return view.shape[axis] > 1 && !view.empty() ? view.strides[axis] * size_bytes(view.dtype) : 0;
}

StridedVector strided_vector(const std::optional<TensorView>& view) {
  if (!view) return {};
  return {.data = static_cast<const char*>(view->data), .stride_bytes = stride_bytes(*view, 0)};
}

MatrixBatch matrix_batch(const TensorView& view) {
  MatrixBatch matrix{.data = static_cast<char*>(view.data),
                     .type = view.dtype,
                     .rows = view.shape[-2],
                     .columns = view.shape[-1],
                     .row_stride_bytes = stride_bytes(view, -2),
                     .column_stride_bytes = stride_bytes(view, -1)};
  for (int axis = view.rank() - 3, kept = 0; axis >= 0; --axis) {
    if (view.shape[axis] > 1) matrix.batch_stride_bytes[kept++] = stride_bytes(view, axis);
  }
  return matrix;
}

ScaleAccess scale_access(const Scaling& scaling, bool transpose) {
  const auto grid = [&](const TensorView& view) {
    return transpose ? matrix_batch(view).transposed() : matrix_batch(view);
  };
  const BlockShape block = scaling.block;
  return {.blocks = grid(scaling.scales),
          .block = transpose ? BlockShape{.rows = block.columns, .columns = block.rows} : block,
          .global_scale = scaling.global_scale ? scaling.global_scale->data : nullptr,
          .zeros = scaling.zeros ? std::optional(grid(*scaling.zeros)) : std::nullopt,
          .interleaved = scaling.layout == ScaleLayout::interleaved,
          .packs_rows = scaling.packed_axis == (transpose ? -1 : -2),
          .group_index = scaling.group_index ? std::optional(matrix_batch(*scaling.group_index)) : std::nullopt,
          .records = scaling.records};
}

StridedMatrix strided_matrix(const MatrixBatch& matrix) {
  StridedMatrix result{.data = matrix.data,
                       .row_stride_bytes = matrix.row_stride_bytes,
                       .column_stride_bytes = matrix.column_stride_bytes,
                       .type = matrix.type};
  std::ranges::copy(matrix.batch_stride_bytes, result.batch_stride_bytes);
  return result;
}

GemmLayout gemm_layout(const GemmOperands& operands, Side expanded) {
  if (is_complex(operands.a.dtype)) return complex_layout(operands, expanded);
  GemmLayout layout{.batch = batch_sizes(operands.d),
                    .a = matrix_batch(operands.a),
                    .b = matrix_batch(operands.b).transposed(),
                    .d = matrix_batch(operands.d)};
  if (operands.c) layout.c = matrix_batch(*operands.c);
  if (operands.a_scaling) layout.a_scales = scale_access(*operands.a_scaling, /*transpose=*/false);
  if (operands.b_scaling) layout.b_scales = scale_access(*operands.b_scaling, /*transpose=*/true);
  if (operands.d_scaling) layout.d_scales = scale_access(*operands.d_scaling, /*transpose=*/false);
  if (const auto& sparse = operands.sparse) {
    layout.sparse = sparse->is_b ? Side::b : Side::a;
    MatrixBatch& input = sparse->is_b ? layout.b : layout.a;
    const MatrixBatch lines = matrix_batch(sparse->records);
    input.row_stride_bytes = lines.row_stride_bytes;
    input.batch_stride_bytes = lines.batch_stride_bytes;
  }
  return layout;
}

int foldable_axes(GemmLayout layout) {
  auto& [batch, a, b, d, c, a_scales, b_scales, d_scales, sparse, expanded, blackwell] = layout;
  if (batch.axes == 0 || layout.has_records(Side::a) || expanded == Side::a) return 0;
  if (a_scales && a_scales->packs_rows) return 0;
  const Placement placement = place_input(a, batch);
  const bool by_tma = placement.alignment_bytes == tma_alignment_bytes;
  int axes = 0;
  for (;
       placement.k_major && batch.axes > 0 && b.batch_stride_bytes[0] == 0 &&
       (by_tma ? valid_tma_stride(a.batch_stride_bytes[0]) : a.batch_stride_bytes[0] != 0) &&
       a.rows * batch.sizes[0] <= max_extent && continues_rows(a) && continues_rows(d) && (!c || continues_rows(*c)) &&
       continues_rows(a_scales) && continues_rows(d_scales) && (!b_scales || !b_scales->vary_along(0));
       ++axes) {
    fold_batch_into_m(layout, 1);
  }
  return axes > 0 && place_input(a, batch).k_major ? axes : 0;  // With or without the fold, one kernel serves.
}

void fold_batch_into_m(GemmLayout& layout, int axes) {
  auto& [batch, a, b, d, c, a_scales, b_scales, d_scales, sparse, expanded, blackwell] = layout;
  for (; axes > 0; --axes) {
    absorb_innermost_axis(a, batch.sizes[0]);
    absorb_innermost_axis(d, batch.sizes[0]);
    if (c) absorb_innermost_axis(*c, batch.sizes[0]);
    if (a_scales) absorb_innermost_axis(a_scales->blocks, batch.sizes[0]);
    if (d_scales) absorb_innermost_axis(d_scales->blocks, batch.sizes[0]);
    if (b_scales) drop_innermost(b_scales->blocks.batch_stride_bytes);
    drop_innermost(b.batch_stride_bytes);
    drop_innermost(batch.sizes);
    --batch.axes;
  }
}

std::optional<TmaAddressing> tma_addressing(const MatrixBatch& matrix, const BatchSizes& batch) {
  if (!has_dense_rows(matrix)) return {};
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
  if (size_bytes(input.type) != 2) return {.k_major = true, .alignment_bytes = 0};  // The MMA takes no other.
  if (tma_addressing(input.transposed(), batch)) return {.k_major = false};
  // The copy keeps the closer-packed axis dense, so that it reads in order.
  const bool rows_are_closer =
      input.row_stride_bytes != 0 && std::abs(input.row_stride_bytes) < std::abs(input.column_stride_bytes);
  Placement placement{.k_major = !rows_are_closer};
  const int alignment_bytes = alignment_without_tma(placement.orient(input));
  placement.alignment_bytes = alignment_bytes >= 4 ? alignment_bytes : 0;
  return placement;
}

int row_alignment_bytes(const MatrixBatch& matrix, int most) {
  if (!has_dense_rows(matrix)) return 0;
  std::int64_t offsets = reinterpret_cast<std::intptr_t>(matrix.data) | matrix.row_stride_bytes | most;
  for (const std::int64_t stride : matrix.batch_stride_bytes) offsets |= stride;
  return static_cast<int>(offsets & -offsets);
}

GemmProblem gemm_problem(const GemmLayout& layout, Activation activation, std::optional<Loader> loader,
                         const Preparation& preparation) {
  const bool decodes = layout.decodes_a() || layout.decodes_b();
  // Hopper's kernels refuse that loader for most inputs, and repack what is aligned too little for it.
  const bool takes_dense_rows =
      loader == Loader::cp_async && layout.expanded == Side::neither && layout.blackwell.target == 0;
  const bool has_two_tiles = !decodes && layout.sparse == Side::neither;
  const auto place = [&](const MatrixBatch& input) {
    if (layout.has_records(&input == &layout.a ? Side::a : Side::b)) return Placement{.alignment_bytes = l2_line_bytes};
    if (layout.blackwell.target > 0 && (has_two_tiles || layout.blackwell.scale_block > 0) &&
        layout.expanded == Side::neither)
      return place_sm100_input(layout, &input == &layout.a, loader);
    Placement placement = place_input(input, layout.batch);
    const bool by_tma = placement.alignment_bytes == tma_alignment_bytes;
    if ((decodes || layout.expanded != Side::neither) && !(by_tma && placement.k_major))
      placement = {.alignment_bytes = 0};
    if (placement.alignment_bytes < tma_alignment_bytes && takes_dense_rows)
      return Placement{placement.k_major, alignment_without_tma(placement.orient(input))};
    if (layout.sparse != Side::neither && !by_tma) placement.alignment_bytes = 0;
    const bool anywhere = input.columns > 0 && reinterpret_cast<std::uintptr_t>(input.data) % tma_alignment_bytes != 0;
    if (anywhere && loader != Loader::cp_async) placement.alignment_bytes = 0;
    if (placement.alignment_bytes == tma_alignment_bytes) {
      // The address plays no part in this, or the bits would depend on the allocator.
      const auto stride_bytes = placement.orient(input).row_stride_bytes;
      placement.alignment_bytes =
          std::max(tma_alignment_bytes, static_cast<int>(std::gcd(stride_bytes, l2_line_bytes)));
    }
    return placement;
  };
  const Placement a = place(layout.a);
  const Placement b = place(layout.b);
  const auto dense = [&](const MatrixBatch& d) { return row_alignment_bytes(d) == tma_alignment_bytes; };
  GemmProblem problem{.batch = layout.batch.count(),
                      .m = layout.d.rows,
                      .n = layout.b.rows,
                      .k = layout.a.columns,
                      .input = layout.a.type,
                      .output = layout.d.type,
                      .a_k_major = a.k_major,
                      .b_k_major = b.k_major,
                      .activation = activation,
                      .a_alignment_bytes = a.alignment_bytes,
                      .b_alignment_bytes = b.alignment_bytes,
                      .d_lines = dense(layout.d)                ? Lines::rows
                                 : dense(layout.d.transposed()) ? Lines::columns
                                                                : Lines::none,
                      .b_input = layout.b.type,
                      .a_scales = scale_kind(layout.a_scales),
                      .b_scales = scale_kind(layout.b_scales),
                      .preparation = preparation,
                      .sparse = layout.sparse,
                      .expanded = layout.expanded,
                      .blackwell = layout.blackwell,
                      .result_scale = layout.d_scales ? layout.d_scales->blocks.type : fp32};
  if (gates_by_halves(activation) && !layout.has_records(Side::b)) allow_for_halves(problem, takes_dense_rows);
  if (decodes) set_weight(problem, layout, layout.decodes_b(), layout.decodes_b() ? layout.a.type : layout.b.type);
  return problem;
}

GemmProblem problem_without_tiles(const GemmOperands& operands, Side expanded, BlackwellForm blackwell) {
  const bool complex = is_complex(operands.a.dtype);
  GemmProblem problem{.k = operands.a.shape[-1] * (complex ? 2 : 1),
                      .input = part_type(operands.a.dtype),
                      .output = part_type(operands.d.dtype),
                      .activation = operands.activation,
                      .b_input = part_type(operands.b.dtype),
                      .expanded = complex ? expanded : Side::neither,
                      .blackwell = blackwell,
                      .result_scale = operands.result_scale()};
  if (problem.is_blackwell()) problem.a_alignment_bytes = problem.b_alignment_bytes = l2_line_bytes;
  if (operands.sparse) problem.sparse = operands.sparse->is_b ? Side::b : Side::a;
  if (const Decoded decoded = decoded_input(operands, blackwell.target); decoded != Decoded::neither) {
    const DType other = decoded == Decoded::b ? operands.a.dtype : operands.b.dtype;
    set_weight(problem, gemm_layout(operands), decoded == Decoded::b,
               size_bytes(other) > 1 || decodes_to_fp8(operands) ? other : bf16);
  }
  return problem;
}

PackedCopy packed_copy(const MatrixBatch& matrix, const BatchSizes& batch) {
  const std::int64_t element_bytes = size_bytes(matrix.type);
  // A box of TMA whose rows straddle two lines of L2 asks for both.
  const std::int64_t row_bytes = matrix.columns * element_bytes;
  const std::int64_t alignment_bytes = row_bytes > 4 * l2_line_bytes ? l2_line_bytes : tma_alignment_bytes;
  PackedCopy copy{.matrix = {.type = matrix.type,
                             .rows = matrix.rows,
                             .columns = matrix.columns,
                             .row_stride_bytes = round_up(row_bytes, alignment_bytes),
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

PackedCopy packed_input(const GemmConfig& config, MatrixBatch input, const BatchSizes& batch) {
  if (is_fp4_or_fp6(input.type)) input = in_units(input, config.packs_nibbles());
  if (config.has_planes()) {
    input.type = bf16;
    input.columns = split_planes * round_up<std::int64_t>(input.columns, plane_step_k);
  }
  return packed_copy(input, batch);
}

std::size_t copy_bytes(const KernelPlan& plan, const GemmLayout& layout) {
  const auto bytes = [&](const MatrixBatch& input, bool is_a) -> std::size_t {
    if (!plan.repacks(is_a)) return 0;
    const Placement placement{.k_major = is_a ? plan.problem.a_k_major : plan.problem.b_k_major};
    return with_slack(packed_input(plan.config, placement.orient(input), layout.batch).bytes);
  };
  return bytes(layout.a, /*is_a=*/!plan.swapped) + bytes(layout.b, /*is_a=*/plan.swapped);
}

}  // namespace tilery
