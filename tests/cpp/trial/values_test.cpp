#include "trial/values.h"

#include <gtest/gtest.h>

#include <cmath>
#include <set>

namespace tilery {
namespace {

TEST(Values, TheGeneratorIsSplitMix64) {
  EXPECT_EQ(random_bits(0, 0), 0xe220a8397b1dcdaf);
  EXPECT_EQ(random_bits(0, 1), 0x6e789e6aa1b965f4);
}

TEST(Values, BitsArePinned) {
  const Values normal(Fill::normal, 7, 1);
  EXPECT_EQ(normal.at(0), 0x1.e5200000f2900p-1);
  EXPECT_EQ(normal.at(1'000'000'000'000), -0x1.6ffa0000b7fd0p-1);
  const Values integers(Fill::integers, 7, 1);
  EXPECT_EQ((std::vector{integers.at(0), integers.at(1), integers.at(2), integers.at(3)}),
            (std::vector<double>{-0.5, 0.5, -1.0, 0.5}));
}

TEST(Values, NormalHasMean0AndVariance1) {
  constexpr int count = 100'000;
  const Values values(Fill::normal, 0, 0);
  double sum = 0;
  double squares = 0;
  double beyond_two = 0;
  for (int index = 0; index < count; ++index) {
    const double value = values.at(index);
    sum += value;
    squares += value * value;
    if (std::abs(value) > 2) ++beyond_two;
  }
  EXPECT_NEAR(sum / count, 0, 0.015);
  EXPECT_NEAR(squares / count, 1, 0.02);
  EXPECT_NEAR(beyond_two / count, 0.0455, 0.004);
}

TEST(Values, IntegersAreSmallMultiplesOfAQuarter) {
  const Values values(Fill::integers, 0, 0);
  std::set<double> magnitudes;
  for (int index = 0; index < 1000; ++index) magnitudes.insert(std::abs(values.at(index)));
  EXPECT_EQ(magnitudes, (std::set<double>{0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4}));
}

}  // namespace
}  // namespace tilery
