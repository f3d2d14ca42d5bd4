#include "ops/gpu_listed_groups.h"

#include "ops/kernel_params.h"
#include "ops/memo.h"

namespace tilery {
namespace {

static_assert(DescribeParams::padded_bytes == padded_alignment_bytes);

/// A small square that TMA can address, for a tensor map to be made of. Nothing ever reads or writes it.
MatrixBatch stand_in(DType type, bool by_rows, char* anywhere) {
  constexpr std::int64_t side = DescribeParams::padded_k;
  const MatrixBatch matrix{.data = anywhere,
                           .type = type,
                           .rows = side,
                           .columns = side,
                           .row_stride_bytes = side * size_bytes(type),
                           .column_stride_bytes = size_bytes(type)};
  return by_rows ? matrix : matrix.transposed();
}

Kernel load_describer(const std::shared_ptr<Driver>& driver, const GemmConfig& config) {
  thread_local Memo<int, Kernel, 16> kernels;
  if (!config.is_blackwell()) return load_group_job(driver, GroupJob::describe);
  const int target = config.blackwell.target;
  return kernels.get(driver, target, [&] { return driver->load(describe_source(target)); });
}

}  // namespace

GpuListedGroups::GpuListedGroups(const std::shared_ptr<Driver>& driver, const GroupedProblem& problem,
                                 const GemmChoices& choices, int most_k)
    : launch_(driver, plan_grouped(problem, choices, driver->gpu())),
      describe_(load_describer(driver, plan().gemm.config)),
      most_k_(most_k) {}

std::size_t GpuListedGroups::workspace_bytes() const {
  return with_slack(plan().groups * sizeof(OperandParams)) + with_slack(launch_.workspace_bytes());
}

void GpuListedGroups::run(const LaunchQueue& queue, const GroupDescription* groups, const GemmLayout& model,
                          DType bias_type, void* workspace, const ComplexGroup* complex,
                          const DoubleFactors* factors) const {
  if (plan().most_blocks == 0) return;
  const KernelPlan& gemm = plan().gemm;
  const GemmConfig& c = gemm.config;
  const GemmProblem whole = gemm.swapped ? gemm.problem.swapped() : gemm.problem;
  Arena arena(workspace);
  auto* const listed = arena.take<OperandParams>(plan().groups);
  char* const anywhere = reinterpret_cast<char*>(listed);

  GemmLayout layout = model;
  layout.batch = {};
  const auto as_loaded = [&](DType type, const MatrixBatch& staged) {
    if (c.packs_nibbles()) return DType::uint8;
    return c.has_planes() ? bf16 : is_fp4_or_fp6(type) ? staged.type : type;
  };
  layout.a = stand_in(as_loaded(whole.input, model.a), whole.a_k_major, anywhere);
  layout.b = stand_in(as_loaded(whole.b_input, model.b), whole.b_k_major, anywhere);
  layout.d = stand_in(whole.output, whole.d_lines != Lines::columns, anywhere);
  if (gemm.swapped) layout = layout.swapped();
  const auto pads = [](const MatrixBatch& input) { return input.type == DType::e2m1; };
  GemmParams params = gemm_params(queue.driver, {}, layout, gemm);
  params.epilogue.bias_type = bias_type;
  params.epilogue.bias_by_row = gemm.swapped;
  if (factors != nullptr) {
    params.epilogue.alphas = {reinterpret_cast<const char*>(&factors->alpha), sizeof(DoubleFactors)};
    params.epilogue.betas = {reinterpret_cast<const char*>(&factors->beta), sizeof(DoubleFactors)};
  }
  params.listed = listed;

  constexpr u32 groups_per_cta = DescribeParams::threads / warp_threads;
  queue.launch(describe_, {.ctas = ceil_div(plan().groups, groups_per_cta), .threads = DescribeParams::threads},
               DescribeParams{.model = static_cast<const OperandParams&>(params),
                              .groups = groups,
                              .listed = listed,
                              .count = plan().groups,
                              .most_m = static_cast<int>(whole.m),
                              .most_n = static_cast<int>(whole.n),
                              .swapped = gemm.swapped,
                              .gated = is_gated(c.activation),
                              .has_records = c.decodes(),
                              .by_copies = c.portable,
                              .k_major = {c.a_k_major, c.b_k_major},
                              .input_bytes = size_bytes(c.has_planes() ? bf16 : c.b_input),
                              .complex = complex,
                              .scale_block = c.blackwell.scale_block,
                              .packs_nibbles = c.packs_nibbles(),
                              .pads_nibbles = {pads(layout.a), pads(layout.b)},
                              .most_k = most_k_});
  void* const rest = arena.take(launch_.workspace_bytes());
  launch_.tabulate(queue, {launch_.completed({.listed = listed, .listed_planes = c.planes()}, rest)});
  launch_.multiply(queue, params, rest);
}

}  // namespace tilery
