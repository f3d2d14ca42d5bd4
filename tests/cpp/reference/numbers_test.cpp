#include "reference/numbers.h"

#include <gtest/gtest.h>

#include "reference/host_matrix.h"

namespace tilery::reference {
namespace {

template <class Format>
class Float16Test : public testing::Test {};
using Formats = testing::Types<Bf16, Fp16>;
TYPED_TEST_SUITE(Float16Test, Formats);

TYPED_TEST(Float16Test, EveryCodeSurvivesARoundTrip) {
  for (int code = 0; code <= 0xffff; ++code) {
    const double value = TypeParam::decode(code);
    if (std::isnan(value)) {
      ASSERT_TRUE(std::isnan(TypeParam::decode(TypeParam::encode(value)))) << code;
    } else {
      ASSERT_EQ(TypeParam::encode(value), code);
    }
  }
}

// One step of a double off a midpoint is lost by any conversion that goes through fp32.
TYPED_TEST(Float16Test, MidpointsGoToEvenAndTheirNeighboursToNearest) {
  for (const int sign : {0, 0x8000}) {
    for (int code = sign; std::isfinite(TypeParam::decode(code + 1)); ++code) {
      const double inner = TypeParam::decode(code);
      const double outer = TypeParam::decode(code + 1);
      const double middle = (inner + outer) / 2;
      ASSERT_EQ(TypeParam::encode(middle), code + code % 2);
      ASSERT_EQ(TypeParam::encode(std::nextafter(middle, inner)), code);
      ASSERT_EQ(TypeParam::encode(std::nextafter(middle, outer)), code + 1);
    }
  }
}

TEST(Numbers, Bf16IsTheTopHalfOfFp32) {
  for (std::uint32_t code = 0; code <= 0xffff; ++code) {
    const auto value = std::bit_cast<float>(code << 16);
    ASSERT_TRUE(std::isnan(value) ? std::isnan(Bf16::decode(code)) : Bf16::decode(code) == value) << code;
  }
}

TEST(Numbers, KnownFp16Codes) {
  EXPECT_EQ(Fp16::decode(0x0001), 0x1p-24);
  EXPECT_EQ(Fp16::decode(0x0400), 0x1p-14);
  EXPECT_EQ(Fp16::decode(0x3555), 0.333251953125);
  EXPECT_EQ(Fp16::decode(0xc000), -2);
  EXPECT_EQ(Fp16::decode(0x7bff), 65504);
  EXPECT_EQ(Fp16::decode(0xfc00), -infinity);
  EXPECT_TRUE(std::isnan(Fp16::decode(0x7c01)));
}

TEST(Numbers, RoundsAtTheEndsOfTheRange) {
  struct Case {
    DType dtype;
    double value;
    double expected;
  };
  for (const auto& [dtype, value, expected] : {
           Case{fp16, 65519.999, 65504},
           {fp16, 65520, infinity},
           {fp16, -1e300, -infinity},
           {fp16, 0x1p-25, 0},
           {fp16, 5e-324, 0},
           {bf16, 0x1.fefffffffp127, 0x1.fep127},
           {bf16, 0x1.ffp127, infinity},
           {bf16, 0x1.1p-134, 0x1p-133},
           {fp32, 0x1.0000010000001p0, 0x1.000002p0},
           {fp32, 1e39, infinity},
           {fp64, 0.1, 0.1},
       }) {
    EXPECT_EQ(rounded(dtype, value), expected) << value;
  }
  EXPECT_TRUE(std::signbit(rounded(fp16, -1e-30)));
}

}  // namespace
}  // namespace tilery::reference
