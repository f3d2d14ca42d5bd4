// The planner and the catalogue for fp64 inputs.
#include <gmock/gmock.h>

#include <set>

#include "catalogue/wide_cover.h"
#include "core/known_gpus.h"
#include "plan/gemm_planner.h"
#include "plan/portable_catalogue.h"
#include "plan/tuning_entry.h"
#include "runtime/compiler.h"

namespace tilery {
namespace {

using testing::HasSubstr;

GemmProblem doubles(std::int64_t m, std::int64_t n, std::int64_t k) {
  return {.m = m, .n = n, .k = k, .input = fp64, .output = fp64};
}

TEST(Doubles, GetPortableKernelsOfTheCatalogueUnasked) {
  // All targets have these, and naming every kernel of each would take ten seconds.
  std::set<std::string> helpers;
  for (const KernelSource& source : catalogue(Coverage::whole, describe_target("T4"))) {
    if (is_helper(source)) helpers.insert(source.name);
  }
  for (const std::string_view arch : known_architectures()) {
    SCOPED_TRACE(arch);
    const GpuDescription gpu = describe_target(arch);
    std::set<std::string> names = helpers;
    for (const GemmConfig& c : portable_configs(Coverage::whole, gpu)) {
      if (c.input == fp64) names.insert(gemm_source(c).name);
    }
    for (GemmProblem problem : {doubles(1, 4096, 4096), doubles(100, 100, 100'000), doubles(4096, 4096, 4096)}) {
      problem.b_alignment_bytes = 0;
      for (const KernelPlan& plan : list_candidates(problem, {}, gpu).plans) {
        EXPECT_TRUE(plan.config.portable);
        EXPECT_EQ(plan.config.uses_cores(), gpu.capability < 80);
        EXPECT_LE(plan.shared_bytes(), gpu.shared_bytes_per_cta);
        for (const KernelSource& source : plan.kernels()) EXPECT_TRUE(names.contains(source.name)) << source.name;
      }
    }
  }
}

TEST(Doubles, HaveNoTuningKey) { EXPECT_FALSE(tuning_key(doubles(64, 64, 64), {}, describe_target("H100"))); }

// The cover takes turns over the targets, and these are the kernels that have the fewest registers to spare.
TEST(Doubles, TheLargestTileCompilesWithItsInstructionAndNoSpill) {
  for (const auto& [arch, instruction] :
       {std::pair("sm_75", "fma.rn.f64"), {"sm_80", "m8n8k4"}, {"sm_90a", "m16n8k4"}}) {
    const GpuDescription gpu = describe_target(arch);
    for (const Activation activation : {Activation::none, Activation::gelu}) {
      GemmProblem problem = doubles(4096, 4096, 4096);
      problem.activation = activation;
      const KernelSource source = for_gpu(gemm_source(plan_kernel(problem, {.tile = {{128, 128}}}, gpu).config), gpu);
      const auto compiled = compile(source);
      EXPECT_THAT(compiled.log, HasSubstr(" 0 bytes stack frame, 0 bytes spill stores")) << arch;
      EXPECT_THAT(compiled.ptx, HasSubstr(instruction)) << arch;
    }
  }
}

}  // namespace
}  // namespace tilery
