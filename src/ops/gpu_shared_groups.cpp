#include "ops/gpu_shared_groups.h"

#include <algorithm>
#include <vector>

#include "ops/gemm_footprint.h"
#include "ops/gpu_grouped.h"
#include "ops/kernel_inputs.h"
#include "ops/kernel_params.h"
#include "ops/staged_inputs.h"
#include "plan/grouped_layout.h"

namespace tilery {
namespace {

GroupedProblem problem_of(const GroupedOperands& operands, BlackwellForm form, bool gathers) {
  if (operands.whole.d.empty()) {
    GroupedProblem nothing{.whole = problem_without_tiles(operands.whole, input_to_expand(operands.split), form),
                           .axis = axis_of(operands.split),
                           .gathers = gathers};
    nothing.whole.batch = 0;
    return nothing;
  }
  const KernelInputs inputs(operands.whole, nullptr, input_to_expand(operands.split), form);
  GroupedProblem problem = grouped_problem(operands, inputs.layout, inputs.preparation);
  problem.gathers = gathers;
  return problem;
}

/// The result of a split with no groups is still a matrix.
TensorView result_of(const GroupedOperands& operands) {
  TensorView d = operands.whole.d;
  if (operands.split == Split::rows || operands.split == Split::columns) d.shape[0] = 1;
  return d;
}

/// The result as real matrices whose rows the groups share out. A complex one is two, unless its rows are dense.
std::vector<MatrixBatch> lines_of_result(const GroupedOperands& operands) {
  const TensorView d = operands.split == Split::columns ? result_of(operands).transposed() : result_of(operands);
  if (!is_complex(d.dtype)) return {matrix_batch(d)};
  const auto [real, imaginary] = parts_of(d);
  if (is_planar(d.dtype) || d.strides[-1] != 1) return {matrix_batch(real), matrix_batch(imaginary)};
  MatrixBatch both = matrix_batch(real);
  both.columns *= 2;
  both.column_stride_bytes = size_bytes(both.type);
  return {both};
}

RestParams rest_params(MatrixBatch d) {
  const bool in_vectors =
      row_alignment_bytes(d) == tma_alignment_bytes && d.columns * size_bytes(d.type) % tma_alignment_bytes == 0;
  const int unit_bytes = in_vectors ? tma_alignment_bytes : size_bytes(d.type);
  if (in_vectors) d.column_stride_bytes = unit_bytes;
  return {.d = strided_matrix(d),
          .unit_bytes = unit_bytes,
          .units = static_cast<u32>(d.columns * size_bytes(d.type) / unit_bytes),
          .rows = Divider(static_cast<u32>(d.rows))};
}

void set_group_terms(EpilogueParams& params, const GroupedOperands& operands) {
  params.alphas = strided_vector(operands.alphas);
  params.betas = strided_vector(operands.betas);
  const std::optional<TensorView>& bias = operands.whole.bias;
  if (bias && bias->rank() == 2) params.bias_batch_stride_bytes[0] = strided_vector(bias).stride_bytes;
  if (operands.split == Split::columns) params.bias_batch_stride_bytes[shift_axis] = -params.bias_stride_bytes;
}

}  // namespace

GpuSharedGroups::GpuSharedGroups(const std::shared_ptr<Driver>& driver, const GroupedOperands& operands,
                                 const GemmChoices& choices, BlackwellForm form, bool gathers)
    : launch_(driver, plan_grouped(with_precision(problem_of(operands, form, gathers), choices, driver->gpu()), choices,
                                   driver->gpu())) {
  if (operands.whole.d.empty()) return;
  const KernelInputs inputs(operands.whole, nullptr, input_to_expand(operands.split), form);
  copy_kernels_ = load_copy_kernels(driver, plan().gemm);
  copy_bytes_ = inputs.bytes + copy_bytes(plan().gemm, inputs.layout);
}

TableJob GpuSharedGroups::table_job(const GroupedOperands& operands, void* workspace) const {
  return launch_.completed({.sizes = strided_vector(operands.sizes), .are_counts = operands.split == Split::masked},
                           static_cast<char*>(workspace) + copy_bytes_);
}

void GpuSharedGroups::tabulate(const LaunchQueue& queue, const GroupedOperands& operands, void* workspace,
                               bool clears) const {
  TableJob job = table_job(operands, workspace);
  if (!clears) return tabulate(queue, {job});
  const std::vector<MatrixBatch> lines = lines_of_result(operands);
  job.rest = rest_params(lines.front());
  if (lines.size() == 1) return tabulate(queue, {job});
  tabulate(queue, {job, clearing_job(job, rest_params(lines.back()))});
}

void GpuSharedGroups::multiply(const LaunchQueue& queue, const GroupedOperands& operands, void* workspace,
                               const u32* sources) const {
  if (operands.whole.d.empty()) return;
  const KernelPlan& gemm = plan().gemm;
  const KernelInputs inputs(operands.whole, workspace, input_to_expand(operands.split), gemm.problem.blackwell);
  StagedInputs staged(gemm, inputs.layout, static_cast<char*>(workspace) + inputs.bytes);
  GemmLayout& layout = staged.layout;
  make_copies(queue, copy_kernels_, inputs, staged);
  add_shift_axis(layout, plan());
  GemmParams params = gemm_params(queue.driver, operands.whole, layout, gemm);
  set_group_terms(params.epilogue, operands);
  if (gemm.config.gathers) {
    InputParams& tokens = params.inputs[gemm.config.token_input()];
    tokens.extent = plan().tiling.length();
    tokens.sources = sources;
  }
  launch_.multiply(queue, params, static_cast<char*>(workspace) + copy_bytes_);
}

GpuJob grouped_job(const std::shared_ptr<Driver>& driver, const GroupedOperands& operands, const GemmChoices& choices,
                   const CheckInputs& check) {
  const auto plan = [&](BlackwellForm form) {
    check(form.target > 0);
    return std::make_shared<const GpuSharedGroups>(driver, operands, choices, form);
  };
  const auto planned =
      plan_at_gate(operands.whole, choices, driver->gpu(), plan, blackwell_lack(operands, driver->gpu()));
  const auto run = [driver, planned, &operands](void* workspace, Stream stream) {
    if (result_of(operands).empty()) return;
    JointFootprint touched(*driver);
    touched.add(operands.whole);
    touched.add_output(result_of(operands));
    for (const auto* view : {&operands.sizes, &operands.alphas, &operands.betas}) touched.add_input(*view);
    const bool clears = operands.split == Split::masked ? operands.clears_masked_rows : operands.split != Split::k;
    const LaunchQueue queue{*driver, stream, touched.with({workspace, planned->workspace_bytes()})};
    planned->tabulate(queue, operands, workspace, clears);
    planned->multiply(queue, operands, workspace);
  };
  return {.workspace_bytes = planned->workspace_bytes(),
          .describe = [planned] { return planned->plan().describe(); },
          .run = run};
}

}  // namespace tilery
