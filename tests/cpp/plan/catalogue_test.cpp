#include "plan/catalogue.h"

#include <gmock/gmock.h>

#include <array>
#include <cstdlib>
#include <set>

#include "core/text.h"
#include "runtime/compiler.h"

namespace tilery {
namespace {

using testing::HasSubstr;
using testing::Not;

std::set<std::string> pairs_of_properties(Coverage coverage) {
  std::set<std::string> pairs;
  for (const GemmVariant& variant : gemm_variants(coverage)) {
    const std::array properties{
        concat(variant.kernel, ' ', variant.tile), concat("in ", variant.input),    concat("out ", variant.output),
        concat("a ", variant.a_k_major),           concat("b ", variant.b_k_major), concat(variant.activation)};
    for (const std::string& first : properties) {
      for (const std::string& second : properties) pairs.insert(concat(first, " with ", second));
    }
  }
  return pairs;
}

TEST(Catalogue, TheCoverHoldsEveryPairOfProperties) {
  EXPECT_THAT(pairs_of_properties(Coverage::pairwise), testing::ContainerEq(pairs_of_properties(Coverage::whole)));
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
    static const auto all =
        catalogue(std::getenv("TILERY_WHOLE_CATALOGUE") != nullptr ? Coverage::whole : Coverage::pairwise);
    return all;
  }
};

// ptxas reports all of these as mere information, though each costs a large part of the speed.
TEST_P(Compiles, WithNoSpillStackOrSerialisedMma) {
  const CompiledKernel kernel = compile(sources()[GetParam()]);
  EXPECT_THAT(kernel.log, HasSubstr(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"));
  EXPECT_THAT(kernel.log, Not(HasSubstr("C75")));
  EXPECT_THAT(kernel.log, Not(HasSubstr("warning")));
  if (kernel.ptx.find("setmaxnreg") != std::string::npos) {
    EXPECT_THAT(kernel.log, HasSubstr(concat("Used ", sources()[GetParam()].least_registers, " registers")));
  }
}

INSTANTIATE_TEST_SUITE_P(Catalogue, Compiles, testing::Range<std::size_t>(0, Compiles::sources().size()),
                         [](const auto& info) { return Compiles::sources()[info.param].name; });

}  // namespace
}  // namespace tilery
