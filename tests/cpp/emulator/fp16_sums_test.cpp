#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <tuple>

#include "core/float16.h"
#include "emulator/tensor_core.h"

namespace tilery::emulator {
namespace {

MmaLine line_of(double first, double second) {
  const std::array codes{Fp16::encode(first), Fp16::encode(second)};
  MmaLine line{};
  std::memcpy(line.data(), codes.data(), sizeof codes);
  return line;
}

TEST(Fp16Sums, AreRoundedOnceToNearestEven) {
  const std::tuple<float, double, double, float> cases[] = {{2048, 1, 0, 2048},      {2050, 1, 0, 2052},
                                                            {2048, 1, 0.25, 2050},   {2048, 1, 1, 2050},
                                                            {65504, 8, 8, INFINITY}, {0x1p-24F, 0x1p-24, 0, 0x1p-23F}};
  for (auto [sum, first, second, expected] : cases) {
    const MmaLine a = line_of(first, second);
    const MmaLine ones = line_of(1, 1);
    multiply_accumulate({mma_fp16, {&a, 1}}, {mma_fp16, {&ones, 1}}, {&sum, 1}, /*to_fp16=*/true);
    EXPECT_EQ(sum, expected) << first << " and " << second;
  }
}

}  // namespace
}  // namespace tilery::emulator
