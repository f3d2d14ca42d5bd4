#include "ops/staged_inputs.h"

#include <cstdint>

#include "core/text.h"

namespace tilery {

StagedInputs::StagedInputs(const KernelPlan& plan, const GemmLayout& given, void* workspace)
    : layout(plan.swapped ? given.swapped() : given) {
  auto free_address = round_up<std::uintptr_t>(reinterpret_cast<std::uintptr_t>(workspace), l2_line_bytes);
  const auto place = [&](PackedCopy copy) {
    copy.matrix.data = reinterpret_cast<char*>(free_address);
    free_address = round_up<std::uintptr_t>(free_address + copy.bytes, l2_line_bytes);
    return copy.matrix;
  };
  const auto stage_input = [&](bool is_b, MatrixBatch& input, Placement placement) {
    const MatrixBatch original = placement.orient(input);
    if (!plan.repacks(placement.alignment_bytes)) {
      const int alignment = plan.least_alignment_bytes();
      if (input.columns == 0 || reinterpret_cast<std::uintptr_t>(input.data) % alignment == 0) return;
      refuse("gemm: `", is_b ? "b" : "a", "` starts at ", static_cast<void*>(input.data),
             ", but the plan was made for a multiple of ", alignment,
             " bytes. Align it, or make the plan with this view.");
    }
    const MatrixBatch copy = place(packed_input(plan.config, original, layout.batch));
    input = placement.orient(copy);
    repacks[repack_count++] = {.from = original, .to = copy, .is_complex = plan.config.complex};
  };
  const GemmProblem& p = plan.problem;
  if (!plan.config.has_records()) stage_input(plan.swapped, layout.a, {p.a_k_major, p.a_alignment_bytes});
  stage_input(!plan.swapped, layout.b, {p.b_k_major, p.b_alignment_bytes});
  end = reinterpret_cast<char*>(free_address);
}

void make_copies(const LaunchQueue& queue, const CopyKernels& kernels, const KernelInputs& inputs,
                 const StagedInputs& staged) {
  for (std::size_t i = 0; i < inputs.launches.size(); ++i)
    queue.launch(kernels.preparing[i], inputs.launches[i].shape, inputs.launches[i].params);
  if (staged.repack_count == 0) return;
  const RepackLaunch repack = repack_launch(std::span(staged.repacks).first(staged.repack_count), staged.layout.batch);
  if (repack.shape.ctas <= max_extent) return queue.launch(kernels.repack, repack.shape, repack.params);
  for (const RepackJob& job : staged.repacks) {  // Even the smallest matrix of floats takes a CTA.
    const RepackLaunch one = repack_launch({&job, 1}, staged.layout.batch);
    queue.launch(kernels.repack, one.shape, one.params);
  }
}

}  // namespace tilery
