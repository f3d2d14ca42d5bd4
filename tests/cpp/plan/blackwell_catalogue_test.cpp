#include "plan/blackwell_catalogue.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "catalogue/flaws.h"
#include "core/known_gpus.h"
#include "emulator/kernel_ptx.h"
#include "plan/blackwell_samples.h"
#include "plan/gemm_kernels.h"
#include "plan/input_kinds.h"

namespace tilery {
namespace {

const auto targets = testing::Values("sm_100a", "sm_103a", "sm_107a", "sm_120a");

std::set<std::string> kinds_in(const std::vector<GemmConfig>& configs) {
  std::set<std::string> kinds;
  for (const GemmConfig& c : configs) {
    if (!c.grouped()) kinds.insert(kind_of_inputs(c));
  }
  return kinds;
}

class Sm100Catalogue : public testing::TestWithParam<std::string> {};

// The emulator runs each kernel of the cover, so each such cell of the support table has its evidence.
TEST_P(Sm100Catalogue, HoldsItsCoverWhichHasEveryKindOfInputs) {
  const GpuDescription gpu = describe_target(GetParam());
  const std::vector<GemmConfig> whole = blackwell_configs(Coverage::whole, gpu);
  const std::vector<GemmConfig> cover = blackwell_configs(Coverage::pairwise, gpu);
  EXPECT_EQ(kinds_in(cover), kinds_in(whole));
  for (const std::vector<GemmConfig>& some : {cover, blackwell_samples(gpu), sm120_samples(gpu)}) {
    for (const GemmConfig& c : some) EXPECT_EQ(std::ranges::count(whole, c), 1) << gemm_source(c).name;
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, Sm100Catalogue, targets);

/// Each test takes one in so many kernels, so that they run side by side.
class Sm100Compiles : public testing::TestWithParam<std::tuple<std::string, std::size_t>> {
 public:
  static constexpr std::size_t turns = 2;
};

TEST_P(Sm100Compiles, ForItsOwnTargetWithNoSpillOrStack) {
  const auto& [arch, own_turn] = GetParam();
  const GpuDescription gpu = describe_target(arch);
  std::vector<KernelSource> sources = blackwell_helper_sources(gpu);
  for (const GemmConfig& config : blackwell_configs(Coverage::pairwise, gpu)) sources.push_back(gemm_source(config));
  std::set<std::string> names;
  for (const KernelSource& source : sources) ASSERT_TRUE(names.insert(source.name).second) << source.name;
  for (std::size_t index = own_turn; index < sources.size(); index += turns) {
    const KernelSource own = for_gpu(sources[index], gpu);
    SCOPED_TRACE(own.name);
    EXPECT_EQ(flaws_of(own, emulator::compile_and_keep_ptx(own)), "");
    EXPECT_TRUE(own.least_registers == 0 || own.arch == arch);
  }
}

INSTANTIATE_TEST_SUITE_P(Catalogue, Sm100Compiles,
                         testing::Combine(targets, testing::Range<std::size_t>(0, Sm100Compiles::turns)));

}  // namespace
}  // namespace tilery
