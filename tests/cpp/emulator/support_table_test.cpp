// The evidence for the Blackwell cells of docs/support.md. The cases are made from the cells, so none can lack one.
#include "plan/support_table.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <functional>
#include <set>

#include "catalogue/flaws.h"
#include "catalogue/wide_cover.h"
#include "core/known_gpus.h"
#include "core/text.h"
#include "emulator/kernel_ptx.h"
#include "plan/attention_plan.h"
#include "plan/blackwell_catalogue.h"
#include "plan/gemm_kernels.h"
#include "runtime/rehearsal.h"
#include "tilery/emulator.h"
#include "trial/attention_trial.h"
#include "trial/blackwell_case_forms.h"
#include "trial/blackwell_case_sets.h"
#include "trial/float_cases.h"
#include "trial/grouped_case_list.h"
#include "trial/moe_trial.h"

namespace tilery {
namespace {

using Trial = std::function<TrialReport()>;

const Device cpu = Device::cpu();

/// Each cell has both of its target's kernels, and they take turns. So do types, layouts and forms of weights.
GemmConfig plain_config(const SupportCell& cell, const GpuDescription& gpu, std::size_t turn) {
  std::vector<GemmConfig> suited;
  std::ranges::copy_if(cell.configs, std::back_inserter(suited), [&](const GemmConfig& c) {
    // Only fp32 holds a result with no rounding.
    const bool is_plain = c.a_k_major && c.b_k_major && c.output == fp32 && c.activation == Activation::none;
    return kernel_name(c) == own_kernel_names(gpu)[turn % 2] && c.tile_n == 128 && (is_plain || c.gathers);
  });
  return suited.at(random_bits(gpu.capability, turn) % std::max<std::size_t>(suited.size(), 1));
}

/// No group but the first begins at the edge of a tile, and no size is whole tiles or steps.
GroupedCase grouped_case(const GemmConfig& c) {
  const int rows = c.blackwell.ctas * c.tile_m + 3;
  GroupedCase test = planned(Split::rows, {37, 0, rows}, 9);
  GemmCase whole = tiled(c, 1, 1, 2);
  if (c.decodes()) whole = turned(whole);
  whole.m = test.whole.m, whole.n = 72;
  whole.choices = {.kernel = whole.choices.kernel,
                   .tile = whole.choices.tile,
                   .precision = whole.choices.precision,
                   .promotion_interval = whole.choices.promotion_interval};
  whole.fill = exact_fill(c);
  if (c.group_form == GroupForm::listed) test.listed = {{37, 136, whole.k}, {0, 16, 16}, {rows, 9, 22}};
  test.whole = whole;
  return whole.fill == Fill::integers ? with_epilogue(test) : test;
}

MoeCase moe_case(const GemmConfig& c) {
  MoeCase test{.tokens = 70, .hidden = 136, .width = 72, .experts = 2, .top_k = 2, .type = c.input, .biases = true};
  test.activation = c.activation;
  if (c.gates_rows && gates_by_halves(c.activation)) test.width = 64;  // Such a weight cannot be ragged there.
  if (c.decodes()) test.format = c.input == bf16 ? formats::mxfp4 : formats::int4;
  test.options.kernel = kernel_name(c);
  return test;
}

bool is_one_of(const std::vector<GemmConfig>& configs, const KernelSource& source) {
  return std::ranges::any_of(configs, [&](const GemmConfig& c) { return gemm_source(c).name == source.name; });
}

class SupportCells : public testing::TestWithParam<std::string> {
 protected:
  /// Under a seed of its own, so that work completes early, late and in between.
  TrialReport emulated(const Trial& trial) {
    const Emulation emulation(GetParam(), {.seed = runs_++ % 9});
    TrialReport report;
    EXPECT_NO_THROW(report = trial());
    EXPECT_TRUE(report.passed) << report.kernel;
    return report;
  }

  /// Of those that it loads, the kernels that multiply.
  std::vector<KernelSource> kernels_of(const Trial& trial) {
    const Emulation emulation(GetParam());
    std::vector<KernelSource> sources;
    EXPECT_NO_THROW(sources = rehearse(cpu, driver_for(cpu), trial));
    std::erase_if(sources, is_helper);
    return sources;
  }

  void expect_sound(const KernelSource& given) {
    const KernelSource source = for_gpu(given, gpu_);
    EXPECT_EQ(flaws_of(source, emulator::compile_and_keep_ptx(source)), "") << source.name;
  }

  const GpuDescription gpu_ = describe_target(GetParam());
  std::uint64_t runs_ = 0;
};

TEST_P(SupportCells, EachHasBothKernelsAndRunsOne) {
  // These have their own test for flaws, so those with exact results cost no compilation.
  std::vector<GemmConfig> cover = blackwell_configs(Coverage::pairwise, gpu_);
  std::erase_if(cover, [](const GemmConfig& c) { return c.activation > Activation::relu; });
  const std::vector<SupportCell> cells = blackwell_cells(gpu_);
  ASSERT_GE(cells.size(), 39);
  for (std::size_t turn = gpu_.capability / 2; const SupportCell& cell : cells) {
    SCOPED_TRACE(concat(cell.operation, " of ", cell.inputs));
    std::set<std::string_view> kernels;
    for (const GemmConfig& c : cell.configs) kernels.insert(kernel_name(c));
    EXPECT_THAT(kernels, testing::UnorderedElementsAreArray(own_kernel_names(gpu_)));

    const auto covering = std::ranges::find_first_of(cover, cell.configs);
    const GemmConfig c = covering != cover.end() ? *covering : plain_config(cell, gpu_, turn++);
    const Trial trial = [&] {
      if (c.gathers) return run_trial(moe_case(c), cpu);
      if (c.grouped()) return run_trial(grouped_case(c), cpu, false);
      GemmCase test = as_called(c, tiled(c, c.blackwell.ctas, 1, 2));
      test.fill = exact_fill(c);
      return run_trial(test, cpu, false);
    };
    const std::vector<KernelSource> sources = kernels_of(trial);
    const auto is_of_cell = [&](const KernelSource& source) { return is_one_of(cell.configs, source); };
    EXPECT_TRUE(std::ranges::any_of(sources, is_of_cell)) << (sources.empty() ? "" : sources.front().name);
    for (const KernelSource& source : sources) {
      if (!is_one_of(cover, source)) expect_sound(source);
    }
    const TrialReport report = emulated(trial);
    if (c.output == fp32 && c.activation == Activation::none) {
      EXPECT_EQ(report.max_error, 0) << report.kernel;
    }
  }
}

TEST_P(SupportCells, EachOfAttentionRuns) {
  for (const DType type : attention_query_types) {
    SCOPED_TRACE(concat(type));
    ASSERT_TRUE(can_attend(type, gpu_.target()));
    AttentionCase test{.seq_q = 37, .seq_kv = 150, .heads = 2, .dim = 64, .type = type};
    const Trial trial = [&] { return run_trial(test, cpu, false); };
    const std::vector<KernelSource> sources = kernels_of(trial);
    ASSERT_EQ(sources.size(), 1);
    expect_sound(sources.front());
    for (const AttentionFill fill : {AttentionFill::flat, AttentionFill::normal}) {
      test.fill = fill;
      emulated(trial);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, SupportCells, testing::Values("sm_100a", "sm_103a", "sm_107a", "sm_120a"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace tilery
