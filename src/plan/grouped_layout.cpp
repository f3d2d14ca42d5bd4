#include "plan/grouped_layout.h"

#include <algorithm>
#include <utility>

#include "core/decoded_input.h"
#include "core/text.h"
#include "plan/gemm_choices.h"
#include "plan/gemm_planner.h"
#include "plan/gemm_precision.h"

namespace tilery {
namespace {

/// TMA starts a box only at a multiple of 16 bytes, so an input whose split axis is the dense one is repacked.
void require_lines(const MatrixBatch& input, const BatchSizes& batch, bool k_major, bool& is_k_major, int& alignment) {
  if (input.columns == 0 || input.rows == 0 || is_fp4_or_fp6(input.type)) return;  // Such codes always lie along K.
  const auto tma = tma_addressing(Placement{.k_major = k_major}.orient(input), batch);
  const bool in_reach = tma && tma->row_stride_bytes >> 32 == 0;  // A gather multiplies by it in 32 bits.
  is_k_major = k_major;
  alignment = in_reach ? tma_alignment_bytes : 0;
}

void check_weight(const GemmProblem& whole, Axis axis) {
  if (!whole.weight.present() || axis == (whole.weight_is_b ? Axis::m : Axis::n)) return;
  refuse(
      "gemm: the groups split `", whole.weight_is_b ? 'b' : 'a', "`, which is ", whole.weight_element,
      " and so is decoded, but a GPU decodes only a weight that each group has whole. Dequantize it, or use the CPU.");
}

}  // namespace

Axis axis_of(Split split) { return split == Split::k ? Axis::k : split == Split::columns ? Axis::n : Axis::m; }

GroupedProblem grouped_problem(const GroupedOperands& operands, const GemmLayout& layout,
                               const Preparation& preparation) {
  const Split split = operands.split;
  const std::int64_t groups = operands.groups();
  const bool shares_out = split != Split::masked;
  const std::int64_t even_size =
      shares_out ? ceil_div(operands.length(), std::max<std::int64_t>(groups, 1)) : operands.length();
  GroupedProblem problem{.whole = gemm_problem(layout, operands.whole.activation, Loader::tma, preparation),
                         .axis = axis_of(split),
                         .shares_out = shares_out,
                         .typical_size = operands.typical_size.value_or(even_size)};
  GemmProblem& whole = problem.whole;
  whole.batch = groups;
  check_weight(whole, problem.axis);
  // Where the ups of a weight would begin inside 16 bytes, only K can be its dense axis.
  const bool needs_dense_k =
      size_bytes(whole.input) != 2 || (gates_by_halves(whole.activation) && whole.n / 2 % 8 != 0);
  const bool loads_only_zeros = whole.is_tcgen05() && whole.k == 0;  // Any layout counts as K-major then.
  if (split == Split::k && !loads_only_zeros && (needs_dense_k || (whole.a_k_major && whole.b_k_major))) {
    problem.group_form = GroupForm::trimmed;
    if (!std::exchange(whole.a_k_major, true)) whole.a_alignment_bytes = 0;
    return problem;
  }
  const bool k_major = split != Split::k;
  // A tile may begin anywhere in a block of rows, so each row needs its own scale.
  const auto by_rows = [](ScaleKind& kind) { kind = kind == ScaleKind::blocks ? ScaleKind::row_blocks : kind; };
  if (problem.axis != Axis::n) {
    require_lines(layout.a, layout.batch, k_major, whole.a_k_major, whole.a_alignment_bytes);
    by_rows(whole.a_scales);
  }
  if (problem.axis != Axis::m) {
    require_lines(layout.b, layout.batch, k_major, whole.b_k_major, whole.b_alignment_bytes);
    by_rows(whole.b_scales);
  }
  return problem;
}

Side input_to_expand(Split split) { return split == Split::columns ? Side::a : Side::b; }

GemmChoices with_precision_of(const GemmProblem& model, GemmChoices choices, const GpuDescription& gpu) {
  const GemmProblem settled = with_best_precision(model, choices, gpu);
  choices.precision = settled.precision;
  if (settled.promotion_interval > 0) choices.promotion_interval = settled.promotion_interval;
  return choices;
}

GroupedProblem with_precision(GroupedProblem problem, GemmChoices choices, const GpuDescription& gpu) {
  check_precision(choices, problem.whole.input);
  if (problem.whole.input != fp32) return problem;
  GemmProblem typical = problem.whole;
  if (problem.axis == Axis::k) {
    choices.precision = choices.precision.value_or(Precision::fp32);
  } else {
    std::int64_t& size = problem.axis == Axis::m ? typical.m : typical.n;
    size = std::min(size, std::max<std::int64_t>(problem.typical_size, 1));
  }
  problem.whole = with_each_precision(problem.whole, with_precision_of(typical, choices, gpu)).front();
  return problem;
}

std::string_view blackwell_lack(const GroupedOperands& operands, const GpuDescription& gpu) {
  const GemmOperands& whole = operands.whole;
  if (!gpu.is_gated() || operands.split != Split::k) return "";
  if (gpu.is_sm120()) {
    return decoded_input(whole) == Decoded::neither
               ? ""
               : "they take no groups that share out K with FP6, FP4 or blocks of less than 128";
  }
  if (size_bytes(whole.a.dtype) != 2 || size_bytes(whole.b.dtype) != 2)
    return "they take groups that share out K only if both inputs have 16 bits";
  if (whole.d.empty() || whole.a.empty() ||
      grouped_problem(operands, gemm_layout(whole), {}).group_form != GroupForm::trimmed)
    return "";
  return gates_by_halves(whole.activation) && whole.b.shape[-1] / 2 % 8 != 0
             ? "where groups share out K, they take swiglu only if N is a multiple of 16"
             : "they take no groups that share out K if that is the dense axis of both inputs";
}

void add_shift_axis(GemmLayout& layout, const GroupedPlan& plan) {
  const Axis axis = plan.tiling.axis;
  layout.batch = {.axes = shift_axis + 1, .sizes = {std::max(plan.groups, 1U), plan.tiling.length() + std::int64_t{1}}};
  if (plan.tiling.trims_k) return;
  if (axis == Axis::k) {
    for (MatrixBatch* input : {&layout.a, &layout.b})
      input->batch_stride_bytes[shift_axis] = input->column_stride_bytes;
    return;
  }
  // This puts a map's own address before the tensor, which only stores allow. So the loader undoes the shift itself.
  const auto shift = [&](MatrixBatch& matrix) {
    matrix.batch_stride_bytes[shift_axis] = axis == Axis::m ? -matrix.row_stride_bytes : -matrix.column_stride_bytes;
  };
  shift(layout.d);
  if (layout.c) shift(*layout.c);
}

}  // namespace tilery
