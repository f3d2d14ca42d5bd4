#include "ops/group_copies.h"

#include <algorithm>

#include "core/text.h"
#include "ops/gemm_validate.h"
#include "ops/memo.h"
#include "plan/grouped_kernels.h"

namespace tilery {
namespace {

ElementForm form_of(DType type) { return {.bytes = size_bytes(type), .part_bytes = size_bytes(part_type(type))}; }

/// Most groups may be far smaller than the greatest, and their spare CTAs cost time. But one group may also have all
/// of the work, so no CTA takes many tiles.
u32 ctas_for(std::int64_t tiles, std::int64_t inputs, const GpuDescription& gpu) {
  constexpr std::int64_t most_tiles_per_cta = 16;
  const auto filling = ceil_div(std::int64_t{CopyGroupsParams::resident_ctas} * gpu.sm_count, inputs);
  return static_cast<u32>(std::min(tiles, std::max(filling, ceil_div(tiles, most_tiles_per_cta))));
}

CopyGroupsParams::Input input_params(const DeviceGroups& groups, Side side, const GemmLayout& model,
                                     const KernelPlan& plan, const GpuDescription& gpu) {
  constexpr std::int64_t tile_side = RepackCopy::float_tile_side;
  const bool is_a = side == Side::a;
  const GroupInput& input = is_a ? groups.a : groups.b;
  const GemmProblem& whole = plan.problem;
  const std::int64_t rows = is_a != plan.swapped ? whole.m : whole.n;
  const std::int64_t row_bytes =
      packed_input(plan.config, {.type = whole.input, .rows = 1, .columns = whole.k}, {}).matrix.row_stride_bytes;
  if (const double bytes = 1.0 * groups.count * rows * row_bytes; bytes >= max_tma_stride_bytes) {
    throw OutOfMemory(concat("gemm: the copies of `", is_a ? 'a' : 'b', "` would take ", Bytes{bytes},
                             ". Lower `count`, `most_", is_a ? 'm' : 'n', "` or `most_k`."));
  }
  const MatrixBatch lines = Placement{.k_major = input.k_is_dense}.orient(is_a ? model.a : model.b);
  const std::int64_t tiles = ceil_div(rows, tile_side) * ceil_div(whole.k, tile_side);
  return {.element = form_of(input.type),
          .is_expanded = model.expanded == side,
          .transposes = !input.k_is_dense,
          .negated = lines.parts.value_or(ComplexParts{}).negated,
          .group_stride_bytes = round_up(rows * row_bytes, l2_line_bytes),
          .row_stride_bytes = row_bytes,
          .ctas = ctas_for(tiles, 2 * groups.count, gpu)};
}

}  // namespace

GroupCopies::GroupCopies(const std::shared_ptr<Driver>& driver, const DeviceGroups& groups, const GemmLayout& model,
                         const KernelPlan& plan)
    : count_(groups.count),
      is_complex_(plan.config.complex),
      params_{.groups = groups.descriptions,
              .imaginary = groups.imaginary,
              .most_m = static_cast<int>(groups.most_m),
              .most_n = static_cast<int>(groups.most_n),
              .most_k = static_cast<int>(groups.most_k.value_or(0)),
              .inputs = {input_params(groups, Side::a, model, plan, driver->gpu()),
                         input_params(groups, Side::b, model, plan, driver->gpu())},
              .d = form_of(groups.d_type),
              .c = form_of(groups.c_type.value_or(groups.d_type)),
              .bias = form_of(groups.bias_type.value_or(groups.d_type))} {
  thread_local Memo<RepackKernel, Kernel, 16> kernels;
  const u32 group_ctas = params_.inputs[0].ctas + params_.inputs[1].ctas;
  check_extent("the number of CTAs that copy the inputs", 1.0 * group_ctas * groups.count);
  params_.group_ctas = Divider(group_ctas);
  const RepackKernel kernel = plan.repack_kernel();
  kernel_ = kernels.get(driver, kernel, [&] { return driver->load(copy_groups_source(kernel)); });
}

CopyGroupsParams GroupCopies::placed(Arena& arena) const {
  CopyGroupsParams params = params_;
  params.copied = arena.take<GroupDescription>(count_);
  if (is_complex_) params.complex = arena.take<ComplexGroup>(count_);
  for (CopyGroupsParams::Input& input : params.inputs) input.copies = arena.take(count_ * input.group_stride_bytes);
  return params;
}

std::size_t GroupCopies::workspace_bytes() const {
  Arena arena;
  placed(arena);
  return arena.bytes();
}

GroupCopies::Descriptions GroupCopies::run(const LaunchQueue& queue, void* workspace) const {
  Arena arena(workspace);
  const CopyGroupsParams params = placed(arena);
  queue.launch(kernel_,
               {.ctas = static_cast<u32>(count_ * params.group_ctas.divisor()),
                .threads = RepackParams::threads,
                .shared_bytes = CopyGroupsParams::shared_bytes},
               params);
  return {params.copied, params.complex};
}

}  // namespace tilery
