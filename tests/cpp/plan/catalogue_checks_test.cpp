// The means by which the catalogue is checked.
#include <gmock/gmock.h>

#include <array>
#include <set>

#include "catalogue/combination_cover.h"
#include "catalogue/flaws.h"
#include "emulator/kernel_ptx.h"
#include "plan/gemm_kernels.h"

namespace tilery {
namespace {

using testing::HasSubstr;

TEST(Flaws, AreEachNamed) {
  const auto flaws_in = [](const std::string& body, int least_registers = 0) {
    const KernelSource source{"kernel", "extern \"C\" __global__ void kernel(int* x) {" + body + '}', "sm_90a",
                              least_registers};
    return flaws_of(source, compile(source));
  };
  EXPECT_EQ(flaws_in("*x = 1;"), "");
  EXPECT_THAT(flaws_in("volatile int own[99]; own[x[0]] = 1; *x = own[x[1]];"), HasSubstr("has a stack"));
  EXPECT_THAT(flaws_in("int unused;"), HasSubstr("warns"));
  EXPECT_THAT(flaws_in("*x = 1;", 168), HasSubstr("does not start with 168 registers"));
  EXPECT_THAT(flaws_of({}, {.log = "ptxas info : (C7510) Potential Performance Loss"}), HasSubstr("serialised"));
  const std::string of_volta = "nvrtc: warning: Architectures prior to '<compute/sm>_75' are deprecated\n";
  EXPECT_THAT(flaws_of({}, {.log = of_volta}), testing::Not(HasSubstr("warns")));
  EXPECT_THAT(flaws_of({}, {.log = of_volta + "k.cu(1): warning #177-D"}), HasSubstr("warns"));
}

// The tests judge kernels that have line information, so that one compilation serves the emulator too.
TEST(Flaws, AreTheSameWithLineInformation) {
  const KernelSource source = gemm_source({.consumers = Consumers::cooperative,
                                           .tile_m = 128,
                                           .tile_n = 128,
                                           .input = bf16,
                                           .output = bf16,
                                           .a_k_major = true,
                                           .b_k_major = true});
  const auto report = [](const CompiledKernel& kernel) {
    return kernel.log.substr(0, kernel.log.find("Compile time"));
  };
  EXPECT_EQ(report(emulator::compile_and_keep_ptx(source)), report(compile(source)));
}

TEST(CombinationCover, HasAllValuesOfEachCombinationInFewItems) {
  std::vector<std::array<int, 4>> items;
  for (int i = 0; i < 10'000; ++i) {
    if (i % 7 != 0) items.push_back({i % 10, i / 10 % 10, i / 100 % 10, i / 1000 * 100});
  }
  const std::vector<Combination> combinations{{0, 1}, {1, 2}, {2, 3}, {0, 3}};
  const std::vector<std::size_t> cover = combination_cover(items, combinations);
  EXPECT_LT(cover.size(), 140);
  for (const Combination& pair : combinations) {
    std::set<std::pair<int, int>> values;
    for (const std::size_t index : cover) values.emplace(items[index][pair[0]], items[index][pair[1]]);
    EXPECT_EQ(values.size(), 100);
  }
}

}  // namespace
}  // namespace tilery
