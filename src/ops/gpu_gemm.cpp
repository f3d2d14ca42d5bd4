#include "ops/gpu_gemm.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/text.h"
#include "ops/gemm_footprint.h"
#include "ops/kernel_inputs.h"
#include "ops/kernel_params.h"
#include "ops/repack_launch.h"

namespace tilery {
namespace {

template <class Params>
std::span<const std::byte> bytes_of(const Params& params) {
  return std::as_bytes(std::span(&params, 1));
}

}  // namespace

/// The operands as the GEMM kernel sees them, and the copies to make first.
struct GpuGemm::Staged {
  GemmLayout layout;
  std::array<RepackJob, 2> repacks;
  std::size_t repack_count = 0;
  Quad* partial_sums = nullptr;  // After the copies.
};

GpuGemm::GpuGemm(std::shared_ptr<Driver> driver, const GemmOperands& operands, const GemmChoices& choices,
                 bool may_fold)
    : driver_(std::move(driver)) {
  if (operands.d.empty()) {  // There is nothing to launch, but bad choices are still refused.
    const GemmProblem problem = problem_without_tiles(operands);
    loaded_ = std::make_shared<LoadedPlan>(LoadedPlan{.best = {.plan = plan_sm90(problem, choices, gpu())}});
    return;
  }
  KernelInputs inputs(operands, nullptr);
  GemmLayout& layout = inputs.layout;
  if (may_fold) folded_axes_ = foldable_axes(layout);
  fold_batch_into_m(layout, folded_axes_);
  loaded_ =
      plan_and_load(driver_, gemm_problem(layout, operands.activation, choices.loader, inputs.preparation), choices);
  copy_bytes_ = inputs.bytes + copy_bytes(plan(), layout);
  if (loaded_->best.counters > 0) driver_->reserve_counters();
}

bool GpuGemm::suits(const GemmOperands& operands) const {
  return !folds() || foldable_axes(KernelInputs(operands, nullptr).layout) >= folded_axes_;
}

std::size_t GpuGemm::workspace_bytes(const Sm90Launch& launch) const {
  return copy_bytes_ + with_slack(launch.partial_sum_bytes);
}

const Sm90Launch& GpuGemm::launch_within(Workspace workspace) const {
  if (workspace.bytes >= workspace_bytes()) return loaded_->best;
  const Sm90Launch& least = loaded_->without_partial_sums ? *loaded_->without_partial_sums : loaded_->best;
  if (workspace.bytes >= workspace_bytes(least)) return least;
  if (least.partial_sum_bytes == 0 && plan().problem.preparation.launches() > 0) {
    refuse("gemm: `workspace` holds ", workspace.bytes, " bytes, but the copies that the kernel reads take ",
           copy_bytes_, ". Pass that many", plan().problem.preparation.shuffles ? ", or `prepare` the weight." : ".");
  }
  if (least.partial_sum_bytes == 0) {
    refuse("gemm: `workspace` holds ", workspace.bytes, " bytes, but repacking the inputs for TMA takes ", copy_bytes_,
           ". Pass that many, or start every row of `a` and `b` at a multiple of 16 bytes",
           size_bytes(plan().config.input) == 1 ? ", with K dense." : ".");
  }
  refuse("gemm: `workspace` holds ", workspace.bytes, " bytes, but this ", least.plan.schedule, " plan takes ",
         workspace_bytes(least), " or more. Pass that many, or choose the data_parallel `schedule`.");
}

GpuGemm::Staged GpuGemm::stage(GemmLayout layout, void* workspace) const {
  const Sm90Plan& p = plan();
  Staged staged{.layout = p.swapped ? layout.swapped() : layout};
  auto free_address = round_up<std::uintptr_t>(reinterpret_cast<std::uintptr_t>(workspace), l2_line_bytes);
  const auto place = [&](PackedCopy copy) {
    copy.matrix.data = reinterpret_cast<char*>(free_address);
    free_address = round_up<std::uintptr_t>(free_address + copy.bytes, l2_line_bytes);
    return copy.matrix;
  };
  const auto stage_input = [&](bool is_b, MatrixBatch& input, Placement placement) {
    const MatrixBatch original = placement.orient(input);
    if (!p.repacks(placement.alignment_bytes)) {
      const int alignment = p.config.loader == Loader::tma ? tma_alignment_bytes : 4;
      if (input.columns == 0 || reinterpret_cast<std::uintptr_t>(input.data) % alignment == 0) return;
      refuse("gemm: `", is_b ? "b" : "a", "` starts at ", static_cast<void*>(input.data),
             ", but the plan was made for a multiple of ", alignment,
             " bytes. Align it, or make the plan with this view.");
    }
    const MatrixBatch copy = place(packed_copy(original, layout.batch));
    input = placement.orient(copy);
    staged.repacks[staged.repack_count++] = {.from = original, .to = copy};
  };
  if (!p.config.decodes()) stage_input(p.swapped, staged.layout.a, {p.problem.a_k_major, p.problem.a_alignment_bytes});
  stage_input(!p.swapped, staged.layout.b, {p.problem.b_k_major, p.problem.b_alignment_bytes});
  staged.partial_sums = reinterpret_cast<Quad*>(free_address);
  return staged;
}

void GpuGemm::run(const GemmOperands& operands, Workspace workspace, Stream stream) const {
  if (operands.d.empty()) return;
  const Sm90Launch& launch = launch_within(workspace);
  KernelInputs inputs(operands, workspace.data);
  GemmLayout& layout = inputs.layout;
  fold_batch_into_m(layout, folded_axes_);
  const Staged staged = stage(layout, static_cast<char*>(workspace.data) + inputs.bytes);
  Sm90Params params = sm90_params(*driver_, operands, staged.layout, launch.plan);
  params.reduction.slots = staged.partial_sums;
  if (launch.counters > 0) params.reduction.counters = driver_->counters(stream, launch.counters);

  static_assert(arrival_counters <= Driver::counter_count);
  const GemmFootprint touched(operands, params.epilogue.writes_scales, launch.plan.constant_b);
  const Footprint footprint = touched.with(workspace, std::span(params.reduction.counters, launch.counters));
  for (std::size_t i = 0; i < inputs.launches.size(); ++i) {
    const RecordLaunch& step = inputs.launches[i];
    driver_->launch(loaded_->preparing_kernels[i], step.shape, bytes_of(step.params), stream, footprint);
  }
  if (staged.repack_count > 0) {
    const RepackLaunch repack = repack_launch(std::span(staged.repacks).first(staged.repack_count), layout.batch);
    driver_->launch(loaded_->repack_kernel, repack.shape, bytes_of(repack.params), stream, footprint);
  }
  for (const Sm90Launch::Pass& pass : launch.passes) {
    params.schedule = pass.schedule;
    driver_->launch(launch.kernel, pass.shape, bytes_of(params), stream, footprint);
    if (launch.sum_kernel.handle == nullptr) continue;
    const SumPartsLaunch sum = sum_parts_launch(*driver_, params, staged.layout, launch.plan);
    driver_->launch(launch.sum_kernel, sum.shape, bytes_of(sum.params), stream, footprint);
  }
}

}  // namespace tilery
