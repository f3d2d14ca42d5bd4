// The bounds for fp32 inputs must hold for models of the precisions, and tell them apart.
#include <gtest/gtest.h>

#include <cstring>
#include <functional>

#include "emulator/tensor_core.h"
#include "reference/check.h"
#include "reference/host_matrix.h"
#include "trial/float_contents.h"

namespace tilery::reference {
namespace {

constexpr std::int64_t side = 26;

using Line = std::vector<float>;
using Dot = std::function<float(const Line& a, const Line& b)>;

/// Adds the products from `first` to `end` on the emulator's tensor core.
void multiply(const emulator::MmaFormat& format, const Line& a, const Line& b, std::size_t first, std::size_t end,
              float& sum) {
  const std::size_t bytes = format.bytes;
  const std::size_t depth = sizeof(emulator::MmaLine) / bytes;
  for (end = std::min(end, a.size()); first < end; first += depth) {
    const auto step = [&](const Line& line) {
      emulator::MmaLine codes{};
      for (std::size_t k = 0; k < std::min(depth, end - first); ++k)
        std::memcpy(&codes[k * bytes], reinterpret_cast<const std::byte*>(&line[first + k] + 1) - bytes, bytes);
      return codes;
    };
    const std::array steps{step(a), step(b)};
    emulator::multiply_accumulate({format, {steps.data(), 1}}, {format, {&steps[1], 1}}, {&sum, 1});
  }
}

float by_fma(const Line& a, const Line& b) {
  float sum = 0;
  for (std::size_t k = 0; k < a.size(); ++k) sum = std::fma(a[k], b[k], sum);
  return sum;
}

float by_truncated_tf32(const Line& a, const Line& b) {
  float sum = 0;
  multiply(emulator::mma_tf32, a, b, 0, a.size(), sum);
  return sum;
}

float by_tf32(Line a, Line b) {
  for (Line* line : {&a, &b}) {
    for (float& value : *line) {
      const auto bits = std::bit_cast<std::uint32_t>(value);
      value = std::bit_cast<float>(bits + 0xfff + (bits >> 13 & 1));
    }
  }
  return by_truncated_tf32(a, b);
}

std::array<Line, 3> split(const Line& line) {
  std::array<Line, 3> planes;
  for (float rest : line) {
    const bool is_finite = std::isfinite(rest);
    for (std::size_t i = 0; i < planes.size(); ++i) {
      auto plane = static_cast<float>(is_finite ? rounded(bf16, std::clamp(rest, -0x1.fep127F, 0x1.fep127F)) : rest);
      if (i == 0 && plane == 0 && rest != 0) plane = std::copysign(0x1p-133F, rest);
      planes[i].push_back(plane);
      rest = is_finite ? (rest - plane) * 256 : 0;
    }
  }
  return planes;
}

Dot by_bands(int bands, std::size_t interval = 64) {
  return [=](const Line& a_line, const Line& b_line) {
    const std::array<Line, 3> a = split(a_line);
    const std::array<Line, 3> b = split(b_line);
    float sum = 0;
    for (std::size_t k = 0; k < a_line.size(); k += interval) {
      float part = 0;
      for (int band = bands - 1; band > 0; --band) {
        part /= 256;
        for (int i = std::max(band - 2, 0); i <= std::min(band, 2); ++i)
          multiply(emulator::mma_bf16, a[i], b[band - i], k, k + interval, part);
      }
      sum = std::fma(std::isfinite(part) ? part : std::numeric_limits<float>::max(), 0x1p-8F, sum);
      part = 0;
      multiply(emulator::mma_bf16, a[0], b[0], k, k + interval, part);
      sum += part;
    }
    return sum;
  };
}

/// In pieces of 64, as if K had been cut wherever it can be.
Dot in_pieces(const Dot& dot) {
  return [=](const Line& a, const Line& b) {
    float sum = 0;
    for (std::ptrdiff_t k = 0; k < std::ssize(a); k += 64) {
      const std::ptrdiff_t end = std::min(k + 64, std::ssize(a));
      sum += dot({a.begin() + k, a.begin() + end}, {b.begin() + k, b.begin() + end});
    }
    return sum;
  };
}

struct Product {
  Product(Fill fill, std::int64_t k, std::int64_t size = side)
      : a(fp32, {size, k}, Values(fill, 0, 0)), b(fp32, {k, size}, Values(fill, 0, 1)), d(fp32, {size, size}) {
    for (HostMatrix* input : {&a, &b}) {
      const Contents contents = float_contents({.m = size, .n = size, .k = k, .fill = fill}, input == &a);
      for (std::int64_t index = 0; contents && index < input->size(); ++index) input->set(index, contents(index));
    }
  }

  void compute(const Dot& dot) {
    const std::int64_t size = d.view().shape[0];
    Line row(a.size() / size);
    Line column(row.size());
    for (std::int64_t index = 0; index < d.size(); ++index) {
      for (std::int64_t k = 0; k < std::ssize(row); ++k) {
        row[k] = static_cast<float>(a.at(index / size * std::ssize(row) + k));
        column[k] = static_cast<float>(b.at(k * size + index % size));
      }
      d.set(index, dot(row, column));
    }
  }
  std::int64_t wrong(FloatWay way, CheckMode mode = CheckMode::bounded) {
    return check_gemm({a.view(), b.view(), d.view()}, mode, Arithmetic::tensor_core, way).wrong;
  }
  double share_wrong(const Dot& dot, FloatWay way, CheckMode mode = CheckMode::bounded) {
    compute(dot);
    return static_cast<double>(wrong(way, mode)) / static_cast<double>(d.size());
  }

  HostMatrix a;
  HostMatrix b;
  HostMatrix d;
};

std::vector<std::pair<Dot, FloatWay>> right_ways() {
  return {{by_tf32, {Precision::tf32}},
          {by_fma, {Precision::fp32}},
          {by_bands(3), {Precision::bf16x6}},
          {by_bands(4), {Precision::bf16x8}},
          {by_bands(4, 32), {Precision::bf16x8, 32}},
          {by_bands(5, 16), {Precision::bf16x9, 16}},
          {by_fma, {}},
          {by_bands(4), {}}};
}

void expect_within_bounds(Product product) {
  int index = 0;
  for (const auto& [dot, way] : right_ways()) {
    EXPECT_EQ(product.share_wrong(dot, way), 0) << "way " << index;
    EXPECT_EQ(product.share_wrong(in_pieces(dot), way), 0) << "way " << index++ << " in pieces";
  }
}

TEST(FloatBound, HoldsForEveryFill) {
  for (const Fill fill : {Fill::normal, Fill::five_bands, Fill::whole_range, Fill::non_finite}) {
    for (const std::int64_t k : {1, 7, 150}) {
      SCOPED_TRACE(testing::Message() << "fill " << static_cast<int>(fill) << ", K = " << k);
      expect_within_bounds({fill, k});
    }
  }
}

TEST(FloatBound, HoldsWhenErrorsAddUp) {
  Product product(Fill::normal, 8192, 4);
  for (HostMatrix* input : {&product.a, &product.b}) {
    for (std::int64_t index = 0; index < input->size(); ++index) input->set(index, std::abs(input->at(index)));
  }
  expect_within_bounds(product);
}

TEST(FloatBound, FailsLesserArithmetic) {
  struct Case {
    Dot dot;
    FloatWay way;
    std::int64_t k;
    double share;
  };
  const Case cases[] = {{by_tf32, {Precision::bf16x6}, 64, 0.95},         {by_tf32, {Precision::bf16x6}, 4096, 0.9},
                        {by_tf32, {Precision::fp32}, 64, 0.95},           {by_tf32, {}, 64, 0.95},
                        {by_truncated_tf32, {Precision::tf32}, 64, 0.95}, {by_bands(2), {Precision::bf16x6}, 64, 0.6},
                        {by_bands(2), {Precision::bf16x8}, 256, 0.4}};
  for (const auto& [dot, way, k, share] : cases)
    EXPECT_GT(Product(Fill::normal, k).share_wrong(dot, way), share) << "K = " << k;
}

TEST(FloatBound, SeesSubnormalsThatWereFlushed) {
  const auto flushing = [](Line a, const Line& b) {
    for (float& value : a) value = std::isnormal(value) ? value : 0;
    return by_bands(4)(a, b);
  };
  EXPECT_GT(Product(Fill::whole_range, 64).share_wrong(flushing, {Precision::bf16x8}), 0);
}

TEST(FloatFills, AreExactWithTheirBandsAndNoFewer) {
  for (const auto& [fill, bands] : {std::pair(Fill::three_bands, 3), {Fill::four_bands, 4}, {Fill::five_bands, 5}}) {
    for (const std::int64_t k : {60, 121, 1000}) {
      Product product(fill, k, 8);
      EXPECT_EQ(product.share_wrong(by_bands(bands), {}, CheckMode::exact), 0) << bands << " bands, K = " << k;
      EXPECT_EQ(product.share_wrong(by_bands(5, 16), {}, CheckMode::exact), 0) << bands << " bands, K = " << k;
      EXPECT_GT(product.share_wrong(by_bands(bands - 1), {}, CheckMode::exact), 0.6) << bands << " bands, K = " << k;
    }
  }
  Product product(Fill::three_bands, 60);
  EXPECT_EQ(product.share_wrong(by_fma, {Precision::fp32}, CheckMode::exact), 0);
  EXPECT_EQ(product.share_wrong(by_tf32, {Precision::tf32}, CheckMode::exact), 0);
}

TEST(FloatCheck, WantsInfinityAndNanWhereTheyBelongAndNowhereElse) {
  Product product(Fill::integers, 1, 2);
  product.a = HostMatrix(fp32, {2, 1}, std::vector{infinity, 1.0});
  product.b = HostMatrix(fp32, {1, 2}, std::vector{0x1p-149, 0.0});
  const std::vector right{infinity, nan, 0x1p-149, 0.0};
  product.d = HostMatrix(fp32, {2, 2}, right);
  EXPECT_EQ(product.wrong({}), 0);
  for (const auto& [index, value] : {std::pair(0, nan), {0, -infinity}, {0, 3e38}, {1, infinity}, {1, 0}, {3, nan}}) {
    product.d = HostMatrix(fp32, {2, 2}, right);
    product.d.set(index, value);
    EXPECT_EQ(product.wrong({}), 1) << value << " at " << index;
  }
}

}  // namespace
}  // namespace tilery::reference
