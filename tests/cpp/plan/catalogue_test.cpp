#include "plan/catalogue.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <set>

#include "catalogue/flaws.h"
#include "core/text.h"
#include "emulator/kernel_ptx.h"
#include "plan/gemm_kernels.h"
#include "plan/gemm_planner.h"
#include "recording_driver.h"

namespace tilery {
namespace {

std::set<std::string> pairs_of_properties(Coverage coverage) {
  std::set<std::string> pairs;
  for (const GemmVariant& variant : gemm_variants(coverage)) {
    const std::array properties{
        concat(variant.kernel, ' ', variant.tile),
        concat("in ", variant.input),
        concat("out ", variant.output),
        concat("a ", variant.a_k_major),
        concat("b ", variant.b_k_major),
        concat(variant.activation),
        concat(variant.loader),
        concat("by ", variant.b_input),
        concat("blocks ", variant.b_block.value_or(BlockShape{}).rows, 'x',
               variant.b_block.value_or(BlockShape{}).columns, " fast ", variant.fast_accumulate)};
    for (const std::string& first : properties) {
      for (const std::string& second : properties) pairs.insert(concat(first, " with ", second));
    }
  }
  return pairs;
}

TEST(Catalogue, TheCoverHoldsEveryPairOfProperties) {
  EXPECT_THAT(pairs_of_properties(Coverage::pairwise), testing::ContainerEq(pairs_of_properties(Coverage::whole)));
}

TEST(Catalogue, TheCoverHasAFewKernelsForEachTile) {
  const std::vector<GemmVariant> cover = gemm_variants(Coverage::pairwise);
  const auto wide =
      std::ranges::count_if(cover, [](const GemmVariant& v) { return size_bytes(v.input) > 1 && !is_fp8(v.output); });
  EXPECT_EQ(wide, 4 * sm90_tiles.size());
  EXPECT_LE(cover.size() - wide, 7 * sm90_tiles_for_bytes.size());
}

TEST(Catalogue, HoldsAllThatAPlanMayLaunch) {
  std::set<std::string> names;
  for (const KernelSource& source : catalogue(Coverage::whole)) names.insert(source.name);
  const GemmProblem problem{
      .m = 200, .n = 200, .k = 8192, .output = fp16, .activation = Activation::silu, .a_alignment_bytes = 4};
  for (const KernelPlan& plan : list_candidates(problem, {}, h100()).plans) {
    for (const KernelSource& source : plan.kernels()) EXPECT_TRUE(names.contains(source.name)) << source.name;
  }
}

TEST(Catalogue, KernelsHaveDifferentNames) {
  const std::vector<KernelSource> sources = catalogue(Coverage::whole);
  std::set<std::string> names;
  for (const KernelSource& source : sources) names.insert(source.name);
  EXPECT_EQ(names.size(), sources.size());
}

class Compiles : public testing::TestWithParam<std::size_t> {
 public:
  static const std::vector<KernelSource>& sources() {
    static const auto all = catalogue(Coverage::pairwise);
    return all;
  }
};

TEST_P(Compiles, WithNoSpillStackOrSerialisedMma) {
  const KernelSource& source = sources()[GetParam()];
  EXPECT_EQ(flaws_of(source, emulator::compile_and_keep_ptx(source)), "");
}

INSTANTIATE_TEST_SUITE_P(Catalogue, Compiles, testing::Range<std::size_t>(0, Compiles::sources().size()),
                         [](const auto& info) { return Compiles::sources()[info.param].name; });

}  // namespace
}  // namespace tilery
