#include "reference/gemm.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>

#include "reference/host_matrix.h"

namespace tilery::reference {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::IsNan;

class ReferenceGemm : public testing::Test {
 protected:
  HostMatrix a{bf16, {2, 3}, {1, 2, 3, 4, 5, 6}};
  HostMatrix b{bf16, {3, 2}, {1, -1, 0, 2, -2, 3}};
  HostMatrix d{fp32, {2, 2}, {nan, nan, nan, nan}};
  GemmOperands operands{a.view(), b.view(), d.view()};
};

TEST_F(ReferenceGemm, Multiplies) {
  gemm(operands);
  EXPECT_THAT(d.values(), ElementsAre(-5, 12, -8, 24));
}

TEST_F(ReferenceGemm, AppliesTheActivationLast) {
  HostMatrix c(fp16, {2, 2}, {1, 2, 3, 4});
  HostMatrix bias(fp64, {1, 2}, {-0.5, 100});
  gemm({a.view(), b.view(), d.view(), c.view(), bias.view({2}, {1}), 0.5, 2, Activation::relu});
  EXPECT_THAT(d.values(), ElementsAre(0, 110, 1.5, 120));
}

TEST_F(ReferenceGemm, AddsInPlace) {
  d = HostMatrix(fp32, {2, 2}, {1, 2, 3, 4});
  gemm({.a = a.view(), .b = b.view(), .d = d.view(), .c = d.view(), .beta = -1});
  EXPECT_THAT(d.values(), ElementsAre(-6, 10, -11, 20));
}

TEST_F(ReferenceGemm, TakesZeroAndNegativeStrides) {
  gemm({a.view({2, 3}, {-3, -1}, 5), b.view({3, 2}, {0, 1}), d.view().transposed()});
  EXPECT_THAT(d.values(), ElementsAre(15, 6, -15, -6));
}

TEST_F(ReferenceGemm, BroadcastsBatchesCrosswise) {
  gemm({a.view({2, 2, 1, 3}, {3, 0, 0, 1}), b.view({2, 2, 3, 1}, {0, 1, 2, 0}), d.view({2, 2, 1, 1}, {2, 1, 1, 1})});
  EXPECT_THAT(d.values(), ElementsAre(-5, 12, -8, 24));
}

TEST_F(ReferenceGemm, TakesAnyAlignment) {
  alignas(double) std::array<std::byte, 40> bytes{};
  operands.d = {static_cast<void*>(&bytes[1]), fp64, {2, 2}};
  gemm(operands);
  EXPECT_EQ(load(fp64, &bytes[25]), 24);
}

TEST_F(ReferenceGemm, AnEmptySumIsZero) {
  gemm({{nullptr, bf16, {2, 0}}, {nullptr, bf16, {0, 2}}, d.view()});
  EXPECT_THAT(d.values(), ElementsAre(0, 0, 0, 0));
}

TEST_F(ReferenceGemm, AnEmptyResultTouchesNothing) {
  gemm({{nullptr, bf16, {0, 3}}, {nullptr, bf16, {3, 2}}, {nullptr, bf16, {0, 2}}});
}

TEST_F(ReferenceGemm, NanStaysInItsRow) {
  a.set(0, nan);
  gemm(operands);
  EXPECT_THAT(d.values(), ElementsAre(IsNan(), IsNan(), -8, 24));
}

TEST(Reference, RoundsOnce) {
  HostMatrix a(bf16, {1, 3}, {1, 0x1p-8, 0x1p-40});  // In fp32 the last term is lost, and the rest is a tie.
  HostMatrix b(bf16, {3, 1}, {1, 1, 1});
  HostMatrix d(bf16, {1, 1});
  gemm({a.view(), b.view(), d.view()});
  EXPECT_EQ(d.at(0), 1 + 0x1p-7);
}

std::vector<double> activated(Activation activation) {
  HostMatrix x(fp64, {4, 1}, {-10, -1, 2, nan});
  HostMatrix one(fp64, {1, 1}, std::vector{1.0});
  HostMatrix d(fp64, {4, 1});
  gemm({.a = x.view(), .b = one.view(), .d = d.view(), .activation = activation});
  return d.values();
}

TEST(Reference, Activations) {
  const auto near = [](double value) { return DoubleNear(value, 1e-13 * std::abs(value)); };
  EXPECT_THAT(activated(Activation::relu), ElementsAre(0, 0, 2, IsNan()));
  EXPECT_THAT(activated(Activation::gelu),
              ElementsAre(near(-7.619853024160526e-23), near(-0.15865525393145705), near(1.9544997361036416), IsNan()));
  EXPECT_THAT(activated(Activation::silu),
              ElementsAre(near(-4.5397868702434395e-4), near(-0.2689414213699951), near(1.7615941559557649), IsNan()));
}

TEST(Reference, BlocksAndThreadsAgreeWithThreeLoops) {
  constexpr std::int64_t m = 131;
  constexpr std::int64_t n = 258;
  constexpr std::int64_t k = 133;
  HostMatrix a(fp16, {k, m}, Values(Fill::integers, 0, 0));
  HostMatrix b(fp16, {k, n}, Values(Fill::integers, 0, 1));
  HostMatrix d(fp32, {m, n});
  gemm({a.view().transposed(), b.view(), d.view()});

  const std::vector<double> a_values = a.values();
  const std::vector<double> b_values = b.values();
  for (std::int64_t index = 0; index < m * n; ++index) {
    double sum = 0;
    for (std::int64_t at = 0; at < k; ++at) sum += a_values[at * m + index / n] * b_values[at * n + index % n];
    ASSERT_EQ(d.at(index), sum) << index;
  }
}

}  // namespace
}  // namespace tilery::reference
