// The bound must hold for a model of how a tensor core truncates.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "reference/check.h"
#include "reference/epilogue.h"
#include "reference/host_matrix.h"

namespace tilery::reference {
namespace {

constexpr std::int64_t step_k = 16;
constexpr std::int64_t size = 4;

double truncated(double value, int last_place_exponent) {
  return std::ldexp(std::trunc(std::ldexp(value, -last_place_exponent)), last_place_exponent);
}

/// Aligning to the products' own exponents, which the hardware does not renormalise, loses at least as much.
double tensor_core_step(double sum, std::span<const double> products, int bits = 25, int total_bits = 23) {
  double largest = std::abs(sum);
  for (const double product : products) largest = std::max(largest, std::abs(product));
  if (largest == 0) return 0;
  const int last_place = std::ilogb(largest) - bits;
  double total = truncated(sum, last_place);
  for (const double product : products) total += truncated(product, last_place);
  return total == 0 ? 0 : truncated(total, std::ilogb(total) - total_bits);
}

enum class Order : unsigned char { forward, backward, split, interleaved };

float accumulate(std::span<const double> products, Order order) {
  constexpr std::int64_t parts = 4;
  const std::int64_t steps = std::ssize(products) / step_k;
  std::array<double, parts> sums{};
  for (std::int64_t turn = 0; turn < steps; ++turn) {
    const std::int64_t step = order == Order::backward ? steps - 1 - turn : turn;
    double& sum = sums[order == Order::split ? step * parts / steps : order == Order::interleaved ? step % parts : 0];
    sum = tensor_core_step(sum, products.subspan(step * step_k, step_k));
  }
  float total = 0;
  for (const double sum : sums) total += static_cast<float>(sum);
  return total;
}

/// Of a (size, K) times the transpose of b (size, K).
HostMatrix model_product(const HostMatrix& a, const HostMatrix& b, Order order) {
  const std::int64_t k = a.size() / size;
  HostMatrix d(fp32, {size, size});
  std::vector<double> products(k);
  for (std::int64_t index = 0; index < d.size(); ++index) {
    for (std::int64_t at = 0; at < k; ++at) products[at] = a.at(index / size * k + at) * b.at(index % size * k + at);
    d.set(index, accumulate(products, order));
  }
  return d;
}

void expect_within_bound(HostMatrix& a, HostMatrix& b) {
  for (const Order order : {Order::forward, Order::backward, Order::split, Order::interleaved}) {
    HostMatrix d = model_product(a, b, order);
    const CheckReport report = check_gemm({a.view(), b.view().transposed(), d.view()}, CheckMode::bounded);
    EXPECT_TRUE(report.passed()) << "K = " << a.size() / size << ", order " << static_cast<int>(order);
    EXPECT_GT(report.max_error, 0);
  }
}

TEST(Bound, HoldsForNormalData) {
  for (const std::int64_t k : {16, 256, 14336, 65536}) {
    HostMatrix a(fp16, {size, k}, Values(Fill::normal, k, 0));
    HostMatrix b(fp16, {size, k}, Values(Fill::normal, k, 1));
    expect_within_bound(a, b);
  }
}

// With one sign, truncation always errs the same way. With a change of sign half way, the sum is small and its error
// is not.
TEST(Bound, HoldsWhenErrorsAddUp) {
  constexpr std::int64_t k = 65536;
  for (const std::int64_t positive : {k, k / 2}) {
    HostMatrix a(fp16, {size, k}, Values(Fill::normal, 0, 0));
    HostMatrix b(fp16, {size, k}, Values(Fill::normal, 0, 1));
    for (std::int64_t index = 0; index < a.size(); ++index) {
      a.set(index, std::abs(a.at(index)));
      b.set(index, std::copysign(b.at(index), index % k < positive ? 1 : -1));
    }
    expect_within_bound(a, b);
  }
}

/// The published steps of an older tensor core.
struct OlderSteps {
  DType input;
  TensorCores cores;
  std::int64_t products;
  int bits;
};

constexpr auto older_steps = std::to_array<OlderSteps>({{fp16, TensorCores::volta, 4, 23},
                                                        {DType::e4m3, TensorCores::volta, 4, 23},
                                                        {fp16, TensorCores::turing, 4, 24},
                                                        {fp16, TensorCores::turing, 8, 24},
                                                        {bf16, TensorCores::ampere, 8, 24},
                                                        {fp32, TensorCores::ampere, 4, 24},
                                                        {DType::e4m3, TensorCores::ampere, 16, 13},
                                                        {DType::e4m3, TensorCores::turing, 4, 24}});

/// The share of wrong elements. FP8 is promoted each 128 products, and fp32 is taken as tf32.
double wrong_on(const OlderSteps& steps, bool has_one_sign, std::int64_t dropped = 0) {
  constexpr std::int64_t side = 16;
  constexpr std::int64_t k = 2048;
  HostMatrix a(steps.input, {side, k}, Values(Fill::normal, 0, 0));
  HostMatrix b(steps.input, {side, k}, Values(Fill::normal, 0, 1));
  for (HostMatrix* input : {&a, &b}) {
    for (std::int64_t index = 0; index < input->size(); ++index) {
      const double value = has_one_sign ? std::abs(input->at(index)) : input->at(index);
      input->set(index, steps.input == fp32 ? rounded(fp16, value) : value);
    }
  }
  HostMatrix d(fp32, {side, side});
  std::vector<double> products(steps.products);
  for (std::int64_t index = 0; index < d.size(); ++index) {
    float sum = 0;
    double part = 0;
    for (std::int64_t first = dropped; first < k; first += steps.products) {
      for (std::int64_t at = 0; at < steps.products; ++at)
        products[at] = a.at(index / side * k + first + at) * b.at(index % side * k + first + at);
      part = tensor_core_step(part, products, steps.bits, std::min(steps.bits, 23));
      if ((first + steps.products) % (is_fp8(steps.input) ? 128 : k) == 0)
        sum += static_cast<float>(std::exchange(part, 0));
    }
    d.set(index, sum);
  }
  const CheckReport report = check_gemm({a.view(), b.view().transposed(), d.view()}, CheckMode::bounded,
                                        Arithmetic::tensor_core, {Precision::tf32}, steps.cores);
  return static_cast<double>(report.wrong) / static_cast<double>(d.size());
}

TEST(Bound, HoldsForOlderTensorCoresAndSeesADroppedStep) {
  for (const OlderSteps& steps : older_steps) {
    SCOPED_TRACE(&steps - older_steps.data());
    for (const bool has_one_sign : {false, true}) EXPECT_EQ(wrong_on(steps, has_one_sign), 0);
    EXPECT_GT(wrong_on(steps, /*has_one_sign=*/false, /*dropped=*/16), 0.9);
  }
}

// Once the sum is 1024, they drop every product below 2^-14, of which a Hopper keeps half.
TEST(Bound, ThatOfHopperIsTooNarrowForOlderTensorCores) {
  constexpr std::int64_t k = 16384;
  std::vector<double> values(k, 0x1.fcp-8);
  std::fill_n(values.begin(), 1024, 1);
  HostMatrix a(fp16, {1, k}, values);
  HostMatrix d(fp32, {1, 1}, std::vector{1024.0});
  for (const TensorCores cores : {TensorCores::hopper, TensorCores::ampere, TensorCores::turing}) {
    const CheckReport report =
        check_gemm({a.view(), a.view().transposed(), d.view()}, CheckMode::bounded, Arithmetic::tensor_core, {}, cores);
    EXPECT_EQ(report.passed(), cores != TensorCores::hopper);
  }
}

TEST(Bound, IntegersAreExactOnATensorCore) {
  HostMatrix a(bf16, {size, 65536}, Values(Fill::integers, 0, 0));
  HostMatrix b(bf16, {size, 65536}, Values(Fill::integers, 0, 1));
  HostMatrix d = model_product(a, b, Order::forward);
  EXPECT_TRUE(check_gemm({a.view(), b.view().transposed(), d.view()}, CheckMode::exact).passed());
}

TEST(Bound, HoldsForAnFp32Epilogue) {
  constexpr std::int64_t n = 4096;
  HostMatrix one(fp16, {1, 1}, std::vector{1.0});
  HostMatrix b(fp16, {1, n}, Values(Fill::normal, 0, 0));
  HostMatrix c(fp32, {1, n}, Values(Fill::normal, 0, 1));
  HostMatrix bias(fp32, {1, n}, Values(Fill::normal, 0, 2));
  HostMatrix d(fp32, {1, n});
  const auto at = [](const HostMatrix& matrix, std::int64_t index) { return static_cast<float>(matrix.at(index)); };
  for (const Activation activation : {Activation::none, Activation::gelu, Activation::silu}) {
    for (std::int64_t index = 0; index < n; ++index) {
      const double x = 0.01F * at(b, index) + 3.3F * at(c, index) + at(bias, index);
      const double approximation = activation == Activation::none ? 0 : 1e-6 * std::max(1.0, std::abs(x));
      d.set(index, activate(activation, x) + approximation);
    }
    const GemmOperands operands{one.view(), b.view(), d.view(), c.view(), bias.view({n}, {1}), 0.01, 3.3, activation};
    EXPECT_TRUE(check_gemm(operands, CheckMode::bounded).passed());
  }
}

}  // namespace
}  // namespace tilery::reference
