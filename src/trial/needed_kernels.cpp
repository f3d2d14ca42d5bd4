#include "trial/needed_kernels.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/text.h"
#include "ops/tuning.h"
#include "plan/attention_kernels.h"
#include "plan/convert_kernels.h"
#include "plan/decoding_kernels.h"
#include "plan/gemm_choices.h"
#include "plan/gemm_kernels.h"
#include "plan/gemm_planner.h"
#include "plan/gemm_precision.h"
#include "plan/grouped_kernels.h"
#include "plan/portable_kernels.h"
#include "plan/sm120_kernels.h"
#include "plan/sparse_kernels.h"
#include "trial/attention_explanation.h"
#include "trial/case_problem.h"

namespace tilery {
namespace {

void add_kernel(const KernelSource& source, std::vector<KernelSource>& sources) {
  if (std::ranges::find(sources, source.name, &KernelSource::name) == sources.end()) sources.push_back(source);
}

void add_kernels(const KernelPlan& plan, std::vector<KernelSource>& sources) {
  for (const KernelSource& source : plan.kernels()) add_kernel(source, sources);
  if (plan.config.sparse) {
    for (const KernelSource& source : sparse_job_sources(size_bytes(plan.config.input))) add_kernel(source, sources);
  }
  if (!plan.config.decodes()) return;
  for (const RecordJob job : {RecordJob::shuffle, RecordJob::settle, RecordJob::restore})
    add_kernel(record_source({job, plan.problem.weight_element}), sources);
  if (plan.problem.preparation.gathers) add_kernel(record_source({RecordJob::sort, bf16}), sources);  // For act-order.
}

/// Unless the entry is for another kind of GPU, and this one lacks the instructions.
void add_tuned(const KernelPlan& plan, const GpuDescription& gpu, std::vector<KernelSource>& sources) {
  const GemmConfig& c = plan.config;
  if (c.is_tcgen05() ? c.blackwell.target == gpu.capability
      : c.is_sm120() ? gpu.is_sm120() && has_instructions(gpu, c)
                     : gpu.is_hopper() || (c.portable && can_compute(on_gpu(plan.problem, {}, gpu))))
    add_kernels(plan, sources);
}

/// With every precision that the planner weighs, since any may be the fastest at another size.
void add_candidates(const GemmProblem& problem, const GemmChoices& choices, const GpuDescription& gpu,
                    std::vector<KernelSource>& sources) {
  check_precision(choices, problem.input);
  for (const GemmProblem& settled : with_each_precision(on_gpu(problem, choices, gpu), choices)) {
    GemmChoices named = choices;
    if (problem.input == fp32) named.precision = settled.precision;
    if (settled.promotion_interval > 0) named.promotion_interval = settled.promotion_interval;
    for (const KernelPlan& plan : list_candidates(problem, named, gpu).plans) add_kernels(plan, sources);
  }
}

void add_group_kernels(GemmCase test, bool gathers, const GpuDescription& gpu, std::vector<KernelSource>& sources) {
  if (test.a_batch.size() > 0) refuse("gemm: `--batch` is given, but groups have none. Leave it out.");
  test.m = 1024;  // Fewer rows may need no repacking, or have a single block of scales.
  add_kernel(group_job_source(GroupJob::tabulate), sources);
  for (const std::int64_t size : {std::int64_t{1}, test.m}) {  // The default precision of fp32 depends on it.
    const GroupedCase groups{.whole = test, .split = Split::rows, .sizes = {0, 0}, .typical_size = size};
    GroupedProblem problem = case_problem(as_run_on(groups, gpu), gpu, gathers);
    for (const GroupTile& tile : group_tiles_for(on_gpu(problem.whole, test.choices, gpu).config({}, false, false))) {
      problem.typical_size = tile.most_size;
      add_kernels(plan_grouped(problem, test.choices, gpu).gemm, sources);
    }
  }
}

std::vector<KernelSource> of_groups(const GemmCase& test, const GpuDescription& gpu) {
  std::vector<KernelSource> sources;
  add_group_kernels(test, /*gathers=*/false, gpu, sources);
  return sources;
}

std::vector<KernelSource> of_experts(const GemmCase& test, const GpuDescription& gpu) {
  GemmCase up = test;
  up.n = 2 * test.n;
  if (test.activation == Activation::none) up.activation = Activation::swiglu;
  GemmCase down = test;
  std::swap(down.n, down.k);
  down.activation = Activation::none;
  std::vector sources{group_job_source(GroupJob::route), group_job_source(combine_job(test.a_type))};
  add_group_kernels(up, /*gathers=*/true, gpu, sources);
  add_group_kernels(down, /*gathers=*/false, gpu, sources);
  return sources;
}

std::vector<KernelSource> of_case(const GemmCase& test, const GpuDescription& gpu) {
  const GemmProblem problem = case_problem(as_run_on(test, gpu), gpu).problem;
  const std::optional<Tuned> tuned = find_tuned(problem, test.choices, gpu);
  const KernelPlan plan = plan_kernel(problem, tuned ? tuned->choices : test.choices, gpu);
  std::vector<KernelSource> sources;
  if (plan.blocks() > 0) add_kernels(plan, sources);

  // A machine that builds the cache cannot know which of the file's GPUs will use it.
  const std::shared_ptr<const TuningFile> file = loaded_tuning();
  for (const auto& [entry, line] : file->rows) {
    const GpuDescription other{.name = entry.key.gpu, .sm_count = entry.key.sm_count};
    if (tuning_key(problem, test.choices, other) == entry.key) add_tuned(entry.plan(problem), gpu, sources);
  }
  return sources;
}

std::vector<KernelSource> of_any_size(GemmCase test, const GpuDescription& gpu) {
  // Sizes bear on the set of candidates only through the alignment of rows, which is 16, 4 or 2 bytes with these;
  // because some narrow tiles serve only few rows; because an axis of one element or none may turn a layout; and
  // because int8 is promoted once an int32 could overflow.
  constexpr std::int64_t large = 1 << 16;
  constexpr auto sizes = std::to_array<std::int64_t>({large, large + 2, large + 1, 8, 10, 1, 0, 2 * large});
  for (Dims* batch : {&test.a_batch, &test.b_batch}) {
    if (batch->size() > 0) *batch = {2};
  }
  std::vector<KernelSource> sources;
  for (const std::int64_t m : sizes) {
    for (const std::int64_t n : sizes) {
      for (const std::int64_t k : sizes) {
        if (m == 0 || n == 0) continue;
        test.m = m;
        test.n = n;
        test.k = k;
        try {
          add_candidates(case_problem(as_run_on(test, gpu), gpu).problem, test.choices, gpu, sources);
        } catch (const InvalidArgument&) {
          if (sources.empty()) throw;  // After the first, a choice such as `splits` may just not suit a small size.
        }
      }
    }
  }
  if (part_type(test.a_type) == fp32 && !test.choices.precision) {  // Its shortest split K has an interval of its own.
    test.m = test.n = large;
    test.k = least_default_split_k / (is_complex(test.a_type) ? 2 : 1);
    add_candidates(case_problem(test, gpu).problem, test.choices, gpu, sources);
  }
  const std::shared_ptr<const TuningFile> file = loaded_tuning();
  for (const auto& [entry, line] : file->rows) {
    // Such a key does not name its kernel. Every tile for decoding is among the candidates anyway.
    if (!entry.key.problem.weight.present()) add_tuned(entry.plan(), gpu, sources);
  }
  return sources;
}

/// The machine that gets the cache may not have run the selftest.
std::vector<KernelSource> with_gate_closed_too(const GemmCase& test, GpuDescription gpu, const auto& kernels_of) {
  std::vector<KernelSource> sources = kernels_of(test, gpu);
  if (!gpu.is_gated() || !gpu.is_proven) return sources;
  gpu.is_proven = false;
  try {
    for (const KernelSource& source : kernels_of(test, gpu)) add_kernel(source, sources);
  } catch (const InvalidArgument&) {
    return sources;  // It would refuse the call.
  }
  return sources;
}

}  // namespace

std::vector<KernelSource> kernels_for_case(const GemmCase& test, const GpuDescription& gpu) {
  return with_gate_closed_too(test, gpu, of_case);
}

std::vector<KernelSource> kernels_for_any_size(const GemmCase& test, const GpuDescription& gpu) {
  return with_gate_closed_too(test, gpu, of_any_size);
}

std::vector<KernelSource> kernels_for_groups(const GemmCase& test, const GpuDescription& gpu) {
  return with_gate_closed_too(test, gpu, of_groups);
}

std::vector<KernelSource> kernels_for_experts(const GemmCase& test, const GpuDescription& gpu) {
  if (test.a_format || size_bytes(test.a_type) != 2 || test.d_type != test.a_type)
    refuse("moe: `--a` and `--out` must both be bf16, or both fp16.");
  if (test.activation != Activation::none && !is_gated(test.activation))
    refuse("moe: `--activation` is ", test.activation, ", but must be swiglu or clamped_swiglu.");
  const GemmChoices& c = test.choices;
  if (c != GemmChoices{.kernel = c.kernel, .cluster = c.cluster, .fallback_cluster = c.fallback_cluster}) {
    refuse(
        "moe: choices other than `--kernel`, `--cluster` and `--fallback-cluster` do not change its kernels. Leave "
        "them out.");
  }
  return with_gate_closed_too(test, gpu, of_experts);
}

std::vector<KernelSource> kernels_for_attention(const AttentionCase& test, const GpuDescription& gpu) {
  std::vector<KernelSource> sources;
  const auto add_for = [&](const AttentionCase& sized) {
    const AttentionPlan plan = explain_attention(sized, gpu).plan;
    for (const KernelSource& source : plan.kernels()) add_kernel(source, sources);
    if (plan.ctas > 0 && size_bytes(plan.config.output) > 1) add_kernel(merge_pair_source(plan.config.output), sources);
  };
  add_for(test);
  add_kernel(append_source(), sources);
  // Sizes matter in five ways. Pages come by rows or in boxes. An axis of size 1 hides a stride that needs a copy. Many
  // keys rule out fp16 sums, and may be cut. Many queries need no packing of heads. And a tile that packs them is only
  // as tall as it must be.
  AttentionCase other = test;
  other.cu_seqlens_q = other.cu_seqlens_k = {};
  other.batch = other.kv_heads = 2;
  constexpr int rows = AttentionConfig::warpgroup_rows;
  constexpr auto tiles =
      std::to_array<std::pair<int, int>>({{rows + 1, 1}, {1, 2}, {1, rows}, {1, 2 * rows}, {1, 3 * rows}});
  for (const std::int64_t keys : {std::int64_t{1}, max_fp16_sum_keys + 1}) {
    for (const auto& [queries, heads_per_kv] : tiles) {
      other.seq_q = queries;
      other.seq_kv = keys;
      other.heads = other.kv_heads * heads_per_kv;
      other.cache.reset();
      if (!test.is_paged()) add_for(other);
      if (!test.cache && !test.latent) continue;  // Only a latent kernel needs a cache.
      for (const std::int64_t page_size : {1, page_box_rows}) {
        other.cache = TrialCache{.lengths = {0, 0}, .page_size = test.is_paged() ? page_size : 0};
        add_for(other);
      }
    }
  }
  return sources;
}

std::vector<KernelSource> kernels_for_formats(const GemmCase& test) {
  std::vector<KernelSource> sources;
  for (const std::optional<Format>& format : {test.a_format, test.b_format, test.d_format}) {
    if (!format) continue;
    for (const ConvertConfig& config : convert_configs(Coverage::whole)) {
      if (serves(config, *format)) add_kernel(convert_source(config), sources);
    }
  }
  return sources;
}

}  // namespace tilery
