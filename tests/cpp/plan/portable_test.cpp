// The planner and the catalogue for GPUs that run the portable kernel.
#include <gmock/gmock.h>

#include <cstdlib>
#include <fstream>
#include <iterator>
#include <set>

#include "catalogue/flaws.h"
#include "core/known_gpus.h"
#include "core/text.h"
#include "emulator/kernel_ptx.h"
#include "plan/gemm_planner.h"
#include "plan/portable_catalogue.h"
#include "plan/portable_kernels.h"
#include "plan/support_table.h"
#include "runtime/compiler.h"

namespace tilery {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

/// sm_120 stands for the GPUs that only the driver describes.
GpuDescription gpu_named(const std::string& name) {
  if (name != "sm_120") return describe_target(name);
  GpuDescription gpu = describe_target("sm_89");
  gpu.capability = 120;
  return gpu;
}

std::set<std::string> names_in(const std::vector<KernelSource>& sources) {
  std::set<std::string> names;
  for (const KernelSource& source : sources) names.insert(source.name);
  return names;
}

struct Kind {
  GemmProblem problem;
  int least_capability;
  std::optional<Precision> precision{};
};

std::vector<Kind> kinds() {
  constexpr DType e4m3 = DType::e4m3;
  constexpr DType int8 = DType::int8;
  constexpr WeightForm int4{.element = DType::int4, .scale = fp16, .blocks = 1};
  constexpr WeightForm widest{.element = int8, .scale = fp32, .blocks = 8, .zeros = true};
  return {{{.input = fp16}, 70},
          {{.input = fp16, .output = e4m3, .a_k_major = false, .b_k_major = false}, 70},
          {{.input = fp16, .activation = Activation::swiglu}, 70},
          {{.input = fp16, .expanded = Side::a}, 70},
          {{.input = bf16, .a_alignment_bytes = 4, .b_alignment_bytes = 0}, 80},
          {{.input = fp32}, 70},
          {{.input = fp32}, 80, Precision::tf32},
          {{.input = fp32}, 80, Precision::bf16x9},
          {{.input = e4m3}, 70},
          {{.input = e4m3, .output = e4m3, .b_scales = ScaleKind::row_blocks}, 70},
          {{.input = int8, .output = DType::int32}, 75},
          {{.input = fp16, .weight = int4, .weight_element = DType::int4, .weight_is_b = true}, 70},
          {{.input = fp16, .weight = widest, .weight_element = int8, .weight_is_b = true}, 70},
          {{.input = bf16, .weight = int4, .weight_element = DType::int4}, 80},
          {{.input = e4m3, .weight = int4, .weight_element = DType::int4, .weight_is_b = true}, 70},
          {{.input = fp16, .sparse = Side::b}, 80},
          {{.input = fp16, .b_k_major = false, .activation = Activation::swiglu, .sparse = Side::a}, 80},
          {{.input = fp16, .activation = Activation::swiglu, .sparse = Side::b}, 80},
          {{.input = int8, .sparse = Side::a}, 80},
          {{.input = e4m3, .sparse = Side::b}, 89}};
}

class PortablePlan : public testing::TestWithParam<std::string> {};

TEST_P(PortablePlan, FitsTheGpuAndIsInItsCatalogueOrIsRefusedWithTheTypesThatItTakes) {
  const GpuDescription gpu = gpu_named(GetParam());
  const std::vector<KernelSource> sources = catalogue(Coverage::whole, gpu);
  const std::set<std::string> names = names_in(sources);
  EXPECT_EQ(names.size(), sources.size());
  for (int index = 0; Kind kind : kinds()) {
    SCOPED_TRACE(index++);
    GemmProblem& problem = kind.problem;
    GemmChoices choices{.precision = kind.precision};
    if (gpu.is_hopper()) choices.kernel = portable_kernel_name;
    for (const std::int64_t m : {1, 100, 4096}) {
      problem.m = m;
      problem.n = problem.k = 4096;
      if (gpu.capability < kind.least_capability) {
        EXPECT_THAT([&] { plan_kernel(problem, choices, gpu); },
                    ThrowsMessage<InvalidArgument>(AllOf(HasSubstr(gpu.name), HasSubstr("fp16"), HasSubstr("int8"))));
        continue;
      }
      for (const KernelPlan& plan : list_candidates(problem, choices, gpu).plans) {
        EXPECT_TRUE(plan.config.portable);
        EXPECT_EQ(plan.cluster_ctas(), 1);
        EXPECT_LE(plan.shared_bytes(), gpu.shared_bytes_per_cta);
        for (const KernelSource& source : plan.kernels()) EXPECT_TRUE(names.contains(source.name)) << source.name;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Gpus, PortablePlan,
                         testing::Values("V100", "T4", "A100", "A10", "L40S", "RTX4090", "H100", "sm_120"));

TEST(PortableChoices, ThoseOfHopperAreRefused) {
  const std::pair<GemmChoices, std::string> table[] = {{{.kernel = "sm90_single"}, "`kernel`"},
                                                       {{.tile = {{128, 192}}}, "`tile`"},
                                                       {{.cluster = {{2, 1}}}, "`cluster`"},
                                                       {{.stages = 7}, "`stages`"},
                                                       {{.reduction = Reduction::cluster}, "`reduction`"},
                                                       {{.loader = Loader::tma}, "`loader`"}};
  for (const auto& row : table) {
    EXPECT_THAT([&] { plan_kernel({.m = 512, .n = 512, .k = 512}, row.first, describe_target("A100")); },
                ThrowsMessage<InvalidArgument>(HasSubstr(row.second)));
  }
}

TEST(PortableCatalogue, HasNothingOfHopperForAnotherGpu) {
  EXPECT_THAT(names_in(catalogue(Coverage::pairwise, describe_target("L40S"))), testing::Each(Not(HasSubstr("sm90"))));
}

TEST(SupportTable, RestsOnKernelsThatAreInHoppersCatalogue) {
  const std::set<std::string> names = names_in(catalogue(Coverage::whole, describe_target("H100")));
  for (const GemmConfig& config : plannable_configs(describe_target("H100")))
    ASSERT_TRUE(names.contains(gemm_source(config).name)) << gemm_source(config).name;
}

TEST(SupportTable, IsThatOfTheDocs) {
  if (std::getenv("TILERY_WRITE_DOCS") != nullptr) std::ofstream(SUPPORT_PAGE) << support_page();
  std::ifstream file(SUPPORT_PAGE);
  EXPECT_EQ(std::string(std::istreambuf_iterator<char>(file), {}), support_page())
      << "Regenerate docs/support.md with: TILERY_WRITE_DOCS=1 ctest --test-dir build -R SupportTable";
}

/// Takes one in so many of its cover, and fewer of the many helpers, which differ little.
void expect_no_spill_or_stack(const std::string& architecture, std::size_t turns, std::size_t own_turn) {
  const GpuDescription gpu = gpu_named(architecture);
  std::size_t turn = 0;
  for (const KernelSource& source : catalogue(Coverage::pairwise, gpu)) {
    if (source.arch == "sm_120a") continue;  // Those have a test of their own.
    const std::size_t period = turns * (source.name.starts_with("tilery_portable") ? 1 : 3);
    if (turn++ % period != own_turn) continue;
    const KernelSource own = for_gpu(source, gpu);
    EXPECT_EQ(own.arch, architecture);
    EXPECT_EQ(flaws_of(own, emulator::compile_and_keep_ptx(own)), "") << source.name;
  }
}

TEST(CompilesForVolta, WithNoSpillOrStack) {
  if (nvrtc_info().major > 12) GTEST_SKIP() << "needs an NVRTC 12";
  expect_no_spill_or_stack("sm_70", 3, 0);
}

constexpr std::array architectures{"sm_75", "sm_80", "sm_86", "sm_89", "sm_120"};

class CompilesFor : public testing::TestWithParam<std::size_t> {};

TEST_P(CompilesFor, ItsOwnArchitectureWithNoSpillOrStack) {
  expect_no_spill_or_stack(architectures[GetParam()], architectures.size(), GetParam());
}

INSTANTIATE_TEST_SUITE_P(Catalogue, CompilesFor, testing::Range<std::size_t>(0, architectures.size()),
                         [](const auto& info) { return architectures[info.param]; });

}  // namespace
}  // namespace tilery
