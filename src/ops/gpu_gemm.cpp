#include "ops/gpu_gemm.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/text.h"
#include "ops/kernel_params.h"
#include "ops/repack_launch.h"
#include "plan/sm90_kernels.h"

namespace tilery {
namespace {

constexpr std::uintptr_t copy_alignment_bytes = 128;  // A line of L2.

template <class Params>
std::span<const std::byte> bytes_of(const Params& params) {
  return std::as_bytes(std::span(&params, 1));
}

}  // namespace

/// The operands as the GEMM kernel sees them, and the copies to make first.
struct GpuGemm::Staged {
  GemmLayout layout;
  BatchSizes batch;  // Before any of it is folded into M.
  RepackJob repacks[2];
  std::size_t repack_count = 0;
  std::size_t workspace_bytes = 0;  // Enough at any alignment.
};

GpuGemm::GpuGemm(std::shared_ptr<Driver> driver, const GemmOperands& operands, const GemmChoices& choices)
    : driver_(std::move(driver)), activation_(operands.activation) {
  if (operands.d.empty()) {  // There is nothing to launch, but bad choices are still refused.
    launch_.plan =
        plan_sm90({.input = operands.a.dtype, .output = operands.d.dtype, .activation = activation_}, choices, gpu());
    return;
  }
  const GemmLayout layout = gemm_layout(operands);
  a_ = place_input(layout.a, layout.batch);
  b_ = place_input(layout.b, layout.batch);
  const Staged staged = stage(layout, nullptr);
  workspace_bytes_ = staged.workspace_bytes;
  launch_ = plan_and_load(driver_, problem(staged.layout), choices);
  if (workspace_bytes_ > 0) repack_kernel_ = load_repack(driver_);
}

GpuGemm::Staged GpuGemm::stage(GemmLayout layout, void* workspace) const {
  Staged staged;
  auto free_address = reinterpret_cast<std::uintptr_t>(workspace);
  const auto stage_input = [&](std::string_view name, MatrixBatch& input, Placement placement) {
    const MatrixBatch original = placement.orient(input);
    if (!placement.repacked) {
      if (input.columns == 0 || reinterpret_cast<std::uintptr_t>(input.data) % tma_alignment_bytes == 0) return;
      refuse("gemm: `", name, "` starts at ", static_cast<void*>(input.data),
             ", but the plan was made for a multiple of ", tma_alignment_bytes,
             " bytes. Align it, or make the plan with this view.");
    }
    PackedCopy copy = packed_copy(original, layout.batch);
    free_address = round_up(free_address, copy_alignment_bytes);
    copy.matrix.data = reinterpret_cast<char*>(free_address);
    free_address += copy.bytes;
    staged.workspace_bytes += copy.bytes + copy_alignment_bytes;
    input = placement.orient(copy.matrix);
    staged.repacks[staged.repack_count++] = {.from = original, .to = copy.matrix};
  };
  stage_input("a", layout.a, a_);
  stage_input("b", layout.b, b_);
  staged.batch = layout.batch;
  if (a_.k_major) fold_batch_into_m(layout);
  staged.layout = layout;
  return staged;
}

GemmProblem GpuGemm::problem(const GemmLayout& layout) const {
  return {.batch = layout.batch.count(),
          .m = layout.d.rows,
          .n = layout.d.columns,
          .k = layout.a.columns,
          .input = layout.a.type,
          .output = layout.d.type,
          .a_k_major = a_.k_major,
          .b_k_major = b_.k_major,
          .activation = activation_};
}

void GpuGemm::run(const GemmOperands& operands, Workspace workspace, Stream stream) const {
  if (operands.d.empty()) return;
  if (workspace_bytes_ > workspace.bytes) {
    refuse("gemm: `workspace` holds ", workspace.bytes, " bytes, but repacking the inputs for TMA takes ",
           workspace_bytes_, ". Pass that many, or start every row of `a` and `b` at a multiple of 16 bytes.");
  }
  const Staged staged = stage(gemm_layout(operands), workspace.data);
  const TileSchedule schedule = make_schedule(problem(staged.layout), launch_.plan);
  const Sm90Params params = sm90_params(*driver_, operands, staged.layout, launch_.plan, schedule);

  const std::array inputs{&operands.a, &operands.b, operands.c ? &*operands.c : nullptr,
                          operands.bias ? &*operands.bias : nullptr};
  const Footprint footprint{
      .inputs = inputs, .output = &operands.d, .workspace = {static_cast<std::byte*>(workspace.data), workspace.bytes}};
  if (staged.repack_count > 0) {
    const RepackLaunch repack = repack_launch({staged.repacks, staged.repack_count}, staged.batch);
    driver_->launch(repack_kernel_, repack.shape, bytes_of(repack.params), stream, footprint);
  }
  LaunchShape shape = launch_.shape;
  shape.ctas = std::min(shape.ctas / shape.cluster_ctas, schedule.order().blocks()) * shape.cluster_ctas;
  driver_->launch(launch_.kernel, shape, bytes_of(params), stream, footprint);
}

std::string GpuGemm::describe() const {
  const Sm90Config& config = launch_.plan.config;
  return concat(kernel_name(config.consumers), ' ',
                TileShape{.m = config.tile_m, .n = config.tile_n, .k = Sm90Config::tile_k}, ", cluster ",
                launch_.plan.cluster, ", ", launch_.plan.stages, " stages, raster ", launch_.plan.raster, ", swizzle ",
                launch_.plan.swizzle, a_.repacked ? ", a repacked" : "", b_.repacked ? ", b repacked" : "");
}

}  // namespace tilery
