#include "reference/check.h"

#include <gtest/gtest.h>

#include "core/text.h"
#include "reference/gemm.h"
#include "reference/host_matrix.h"

namespace tilery::reference {
namespace {

/// A right result, for a test to spoil.
struct Product {
  Product(const Dims& d_shape, std::int64_t k, DType output, Fill fill)
      : a(bf16, with_axis(d_shape, -1, k), Values(fill, 0, 0)),
        b(bf16, with_axis(d_shape, -2, k), Values(fill, 0, 1)),
        d(output, d_shape) {
    gemm(operands);
  }

  static Dims with_axis(Dims shape, int axis, std::int64_t size) {
    shape[axis] = size;
    return shape;
  }

  HostMatrix a;
  HostMatrix b;
  HostMatrix d;
  GemmOperands operands{a.view(), b.view(), d.view()};
};

TEST(Check, PassesARightResult) {
  for (const CheckMode mode : {CheckMode::exact, CheckMode::bounded}) {
    const Product product({2, 130, 70}, 65, bf16, Fill::normal);
    const CheckReport report = check_gemm(product.operands, mode);
    EXPECT_TRUE(report.passed());
    EXPECT_EQ(report.checked, 2 * 130 * 70);
    EXPECT_EQ(report.max_error, 0);
  }
}

TEST(Check, PassesEmptySizes) {
  EXPECT_TRUE(check_gemm(Product({0, 4}, 4, bf16, Fill::normal).operands, CheckMode::bounded).passed());
  EXPECT_EQ(check_gemm(Product({3, 4}, 0, bf16, Fill::normal).operands, CheckMode::bounded).checked, 12);
}

TEST(Check, ExactModeSeesOneUlp) {
  Product product({2, 3, 5, 7}, 64, fp32, Fill::integers);
  const std::int64_t index = ((1 * 3 + 2) * 5 + 3) * 7 + 4;
  const double right = product.d.at(index);
  product.d.set(index, std::nextafter(static_cast<float>(right), 1e9F));

  const CheckReport report = check_gemm(product.operands, CheckMode::exact);
  ASSERT_EQ(report.wrong, 1);
  EXPECT_EQ(report.mismatches[0].index, (Dims{1, 2, 3, 4}));
  EXPECT_EQ(report.mismatches[0].got, product.d.at(index));
  EXPECT_EQ(report.mismatches[0].expected, right);
  EXPECT_EQ(report.mismatches[0].tolerance, 0);
  EXPECT_EQ(report.max_error, product.d.at(index) - right);
}

TEST(Check, BoundedModeSeesTwoUlpOfA16BitResult) {
  Product product({16, 16}, 256, bf16, Fill::normal);
  for (std::int64_t index = 0; index < product.d.size(); ++index) {
    const double right = product.d.at(index);
    if (std::abs(right) < 1) continue;  // After such cancellation, an ulp is less than the sum may lose.
    product.d.set(index, Bf16::decode(Bf16::encode(right) + 2));
    ASSERT_EQ(check_gemm(product.operands, CheckMode::bounded).wrong, 1) << index;
    product.d.set(index, right);
  }
}

TEST(Check, HoldsTheCpuToATighterBound) {
  Product product({8, 8}, 256, fp32, Fill::normal);
  product.d.set(9, product.d.at(9) * (1 + 0x1p-22));
  EXPECT_TRUE(check_gemm(product.operands, CheckMode::bounded, Arithmetic::tensor_core).passed());
  EXPECT_FALSE(check_gemm(product.operands, CheckMode::bounded, Arithmetic::float64).passed());
}

TEST(Check, HoldsFp64InputsToThatBoundOnAGpuToo) {
  HostMatrix a(fp64, {8, 256}, Values(Fill::normal, 0, 0));
  HostMatrix b(fp64, {256, 8}, Values(Fill::normal, 0, 1));
  HostMatrix d(fp64, {8, 8});
  const GemmOperands operands{a.view(), b.view(), d.view()};
  gemm(operands);
  const double right = d.at(9);
  for (const auto& [error, passes] : {std::pair(0x1p-46, true), {0x1p-34, false}}) {
    d.set(9, right + error);
    EXPECT_EQ(check_gemm(operands, CheckMode::bounded, Arithmetic::tensor_core).passed(), passes) << error;
  }
}

TEST(Check, SeesADroppedStepInNearlyEveryElement) {
  constexpr std::int64_t k = 14336;
  for (const auto& [output, share] : {std::pair{fp32, 0.95}, {bf16, 0.9}}) {
    Product product({32, 32}, k, output, Fill::normal);
    gemm({product.a.view({32, k - 16}, {k, 1}), product.b.view({k - 16, 32}, {32, 1}), product.d.view()});
    EXPECT_GT(check_gemm(product.operands, CheckMode::bounded).wrong, share * 32 * 32) << output;
  }
}

TEST(Check, SeesTheTanhFormOfGelu) {
  Product product({16, 16}, 8, fp32, Fill::normal);
  for (std::int64_t index = 0; index < product.d.size(); ++index) {
    const double x = product.d.at(index);
    product.d.set(index, x / 2 * (1 + std::tanh(0.7978845608 * (x + 0.044715 * x * x * x))));
  }
  product.operands.activation = Activation::gelu;
  EXPECT_FALSE(check_gemm(product.operands, CheckMode::bounded).passed());
}

TEST(Check, AcceptsInfinityOnlyWhereTheResultOverflows) {
  Product product({8, 8}, 64, fp16, Fill::normal);
  product.d.set(3, infinity);
  EXPECT_EQ(check_gemm(product.operands, CheckMode::bounded).wrong, 1);
  product.operands.alpha = 1e6;
  gemm(product.operands);
  EXPECT_TRUE(check_gemm(product.operands, CheckMode::bounded).passed());
}

TEST(Check, ListsTheFirstTenAndCountsEachOnce) {
  Product product({200, 300}, 64, fp32, Fill::integers);
  for (std::int64_t row = 0; row < 200; ++row) {
    product.d.set(row * 300 + 5, 1e9);
    product.d.set(row * 300 + 299, nan);
  }
  const CheckReport report = check_gemm(product.operands, CheckMode::exact);
  EXPECT_EQ(report.wrong, 400);
  ASSERT_EQ(report.mismatches.size(), 10);
  for (int at = 0; at < 10; ++at) EXPECT_EQ(report.mismatches[at].index, (Dims{at / 2, at % 2 == 0 ? 5 : 299}));
}

TEST(Check, FindsAnUnwrittenElementOutsideTheSample) {
  constexpr std::int64_t size = 1024;
  constexpr std::int64_t k = 1 << 18;
  HostMatrix one(bf16, {1, 1}, std::vector{1.0});
  HostMatrix d(fp32, {size, size}, std::vector<double>(size * size, k));
  const GemmOperands operands{one.view({size, k}, {0, 0}), one.view({k, size}, {0, 0}), d.view()};
  d.set(1 * size + 1, nan);
  d.set(1 * size + 2, 0);  // Goes unseen, which shows that this row is not sampled.

  const CheckReport report = check_gemm(operands, CheckMode::exact);
  ASSERT_EQ(report.wrong, 1);
  EXPECT_EQ(report.mismatches[0].index, (Dims{1, 1}));
  EXPECT_EQ(report.mismatches[0].expected, k);
}

}  // namespace
}  // namespace tilery::reference
