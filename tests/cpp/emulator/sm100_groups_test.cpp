// A sample of the selftest of groups and experts on the tcgen05 kernels. Most lines are one kernel to compile, so
// what only differs in its inputs is left to the test of the support table.
#include <gmock/gmock.h>

#include <algorithm>

#include "core/text.h"
#include "tilery/emulator.h"
#include "trial/grouped_explanation.h"
#include "trial/moe_trial.h"
#include "trial/portable_cases.h"

namespace tilery {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

struct Sample {
  std::string arch;
  std::string family;
  std::vector<std::string> cases;
};

const Sample samples[] = {
    {"sm_100a", "groups/bf16/pair", {"rows_in_clusters", "masked", "columns", "rows_cut_k", "k"}},
    {"sm_100a", "groups/bf16/single", {"described_in_clusters", "list_cut_k"}},
    {"sm_100a", "groups/int8_rows/single", {"described"}},
    {"sm_100a", "groups/fp8_rows/single", {"masked"}},
    {"sm_100a", "groups/fp8_blocks/pair", {"rows", "rows_cut_k"}},
    {"sm_100a", "groups/fp8_blocks/single", {"described"}},
    {"sm_100a", "groups/nvfp4/pair", {"columns_interleaved", "rows_no_k"}},
    {"sm_100a", "groups/nvfp4/single", {"list", "list_interleaved", "list_no_k", "list_scales_in_bytes"}},
    {"sm_100a", "groups/nvfp4/single", {"described", "described_interleaved", "described_badly"}},
    {"sm_100a", "groups/mxfp6/single", {"rows"}},
    {"sm_100a", "groups/mxfp8_by_mxfp4/single", {"list", "list_whole_steps", "described_badly"}},
    {"sm_100a", "groups/bf16_by_int4/pair", {"rows", "rows_cut_k"}},
    {"sm_100a", "groups/tf32/single", {"list", "described"}},
    {"sm_100a", "groups/bf16x9/pair", {"list_whole_steps"}},
    {"sm_100a", "groups/planar_bf16/pair", {"list"}},
    {"sm_100a", "groups/complex64/single", {"list_cut_k", "described_badly"}},
    {"sm_100a", "moe/bf16/pair", {"in_clusters"}},
    {"sm_100a", "moe/mxfp4/single", {"many_tokens"}},
    {"sm_103a", "groups/nvfp4/pair", {"rows_cut_k", "rows_prefetching"}},
    {"sm_103a", "groups/mxfp4/single", {"list_in_clusters", "list_cut_k", "described_cut_k"}},
    {"sm_103a", "groups/bf16/single", {"masked"}},
    {"sm_103a", "groups/fp8_blocks/pair", {"described"}},
    {"sm_103a", "groups/bf16x9/single", {"list_cut_k", "described_cut_k"}},
    {"sm_107a", "groups/mxfp8/single", {"rows_long_ring", "described_badly"}},
    {"sm_107a", "groups/nvfp4/pair", {"list_interleaved", "described_interleaved"}},
    {"sm_107a", "groups/bf16_by_nvfp4/pair", {"masked"}},
    {"sm_107a", "groups/fp8_blocks/single", {"columns"}},
    {"sm_107a", "groups/tf32/pair", {"list_cut_k"}},
    {"sm_107a", "groups/planar_bf16/single", {"list_whole_steps", "described"}},
    {"sm_107a", "moe/bf16/single", {"in_clusters"}},
};

/// Throws if there is no such case.
template <class Case>
Case named(const std::vector<Case>& cases, const std::string& name, const auto& name_of) {
  return cases.at(std::ranges::find(cases, name, name_of) - cases.begin());
}

class Sm100Groups : public testing::TestWithParam<std::string> {};

TEST_P(Sm100Groups, Pass) {
  const Device cpu = Device::cpu();
  const Emulation for_listing(GetParam());
  const std::vector<GroupedCase> of_groups = grouped_cases(cpu);
  const std::vector<MoeCase> of_moe = moe_cases(cpu);
  const auto run = [&](const std::string& name) {
    if (name.starts_with("sm100/moe/")) return run_trial(named(of_moe, name, &MoeCase::name), cpu);
    const GroupedCase test = named(of_groups, name, [](const GroupedCase& of) { return of.whole.name; });
    if (name.ends_with("rows_cut_k")) {
      EXPECT_EQ(explain_grouped(test, selftest_gpu(cpu)).groups.back().parts, 2);
    }
    return run_trial(test, cpu, false);
  };
  std::uint64_t runs = 0;
  for (const auto& [arch, family, cases] : samples) {
    if (arch != GetParam()) continue;
    for (const std::string& name : cases) {
      // Three seeds give early, late and mixed completion, and clusters of both shapes.
      for (int turns = name.ends_with("in_clusters") ? 3 : 1; turns > 0; --turns) {
        const std::uint64_t seed = runs++ % 9;
        SCOPED_TRACE(concat(family, '/', name, ", seed ", seed));
        const Emulation emulation(arch, {.seed = seed, .resident_clusters = seed % 4 == 1 ? 1 : 0});
        EXPECT_NO_THROW({
          const TrialReport report = run(concat("sm100/", family, '/', name));
          EXPECT_TRUE(report.passed);
          EXPECT_THAT(report.kernel,
                      AllOf(HasSubstr("sm100_" + family.substr(family.rfind('/') + 1)), Not(HasSubstr("portable"))));
        });
      }
    }
  }
  EXPECT_GT(runs, 4);
}

INSTANTIATE_TEST_SUITE_P(Targets, Sm100Groups, testing::Values("sm_100a", "sm_103a", "sm_107a"));

}  // namespace
}  // namespace tilery
