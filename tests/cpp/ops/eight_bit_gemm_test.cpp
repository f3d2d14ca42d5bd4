// What FP8 and int8 GEMMs promise for inputs that the selftest cannot make: on the CPU, in the emulator and on a GPU.
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "core/format.h"
#include "core/text.h"
#include "reference/matrix.h"
#include "runtime/machine.h"
#include "tilery/emulator.h"
#include "trial/trial_operand.h"

namespace tilery {
namespace {

using enum DType;

constexpr double nan = std::numeric_limits<double>::quiet_NaN();
constexpr double infinity = std::numeric_limits<double>::infinity();

Contents all(double value) {
  return [value](std::int64_t) { return value; };
}

/// `usual`, but for the given indices.
Contents except(double usual, const std::vector<std::pair<std::int64_t, double>>& others) {
  return [=](std::int64_t index) {
    for (const auto& [at, value] : others) {
      if (at == index) return value;
    }
    return usual;
  };
}

/// A row-major matrix. That of b is the N x K weight.
struct Given {
  std::int64_t rows;
  std::int64_t columns;
  DType type;
  Contents codes{};
  std::optional<BlockShape> block{};
  Contents scales{};
};

struct Result {
  [[nodiscard]] double at(std::int64_t row, std::int64_t column) const { return codes[row * columns + column]; }

  std::int64_t columns;
  std::vector<double> codes;
  std::vector<double> scales;
};

std::vector<double> values_of(const TensorView& view) {
  std::vector<double> values;
  for (std::int64_t row = 0; row < view.shape[0]; ++row) {
    for (std::int64_t column = 0; column < view.shape[1]; ++column)
      values.push_back(reference::matrix_at(view, 0).at(row, column));
  }
  return values;
}

class EightBitGemm : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "emulator") emulation_.emplace("sm_90a", EmulatorOptions{.sms = 4});
    if (GetParam() != "gpu") return;
    const MachineInfo machine = machine_info();
    if (machine.gpus.empty() || machine.gpus[0].capability != 90) GTEST_SKIP() << "needs an sm_90 GPU";
    device_ = Device::cuda();
  }

  /// The CPU has no choices.
  [[nodiscard]] static GemmChoices on_kernels(const GemmChoices& choices) {
    return GetParam() == "cpu" ? GemmChoices{} : choices;
  }

  Result multiply(const Given& a, const Given& weight, const Given& d, const GemmChoices& choices = {}) {
    const std::shared_ptr<Driver> driver = driver_for(device_);
    const auto layout = [](const Given& given) {
      const auto format = given.block ? std::optional(Format{given.type, fp32, *given.block}) : std::nullopt;
      return lay_out_operand("x", given.type, {given.rows, given.columns}, {.line_alignment = 16}, format, {});
    };
    // Storing a value saturates, so e5m2 codes, which may be infinite, are given as bytes.
    OperandLayout a_layout = layout(a);
    const Contents bytes = [&](std::int64_t index) {
      return numbers::encode(e5m2, static_cast<float>(a.codes(index)), numbers::Overflow::special);
    };
    if (a.type == e5m2) a_layout.dtype = uint8;
    TrialOperand of_a(a_layout, device_, driver.get());
    TrialOperand of_b(layout(weight), device_, driver.get());
    TrialOperand of_d(layout(d), device_, driver.get());
    of_a.fill(a.type == e5m2 ? bytes : a.codes, a.scales);
    of_b.fill(weight.codes, weight.scales);
    of_d.fill({}, d.scales);
    const Operand& b = of_b.operand();
    gemm(of_a.operand(), b.plain() != nullptr ? Operand(b.plain()->transposed()) : Operand(b.quantized()->transposed()),
         of_d.operand(), {}, choices);
    of_d.fetch();
    const Operand out = of_d.host_operand();
    if (out.plain() != nullptr) return {d.columns, values_of(*out.plain()), {}};
    return {d.columns, values_of(out.quantized()->codes), values_of(out.quantized()->scales)};
  }

 private:
  std::optional<Emulation> emulation_;
  Device device_;
};

constexpr BlockShape per_row{1, whole_axis};
constexpr BlockShape per_128{1, 128};
constexpr BlockShape per_square{128, 128};

// A sum that stayed in the tensor core would stop growing at 2^14.
TEST_P(EightBitGemm, SumsArePromoted) {
  constexpr std::int64_t k = 20001;
  for (const auto& block : {std::optional<BlockShape>(), std::optional(per_128)}) {
    const Given ones{2, k, e4m3, all(1), block, all(1)};
    EXPECT_EQ(multiply(ones, ones, {2, 2, fp32}, on_kernels({.schedule = Schedule::data_parallel})).codes,
              std::vector<double>(4, k));
  }
}

TEST_P(EightBitGemm, FastAccumulateLeavesSumsInTheTensorCore) {
  constexpr std::int64_t k = 20001;
  const Given ones{2, k, e4m3, all(1)};
  GemmChoices choices = on_kernels({.schedule = Schedule::data_parallel});
  choices.fast_accumulate = true;
  EXPECT_EQ(multiply(ones, ones, {2, 2, fp32}, choices).at(1, 1), GetParam() == "cpu" ? k : 1 << 14);
}

TEST_P(EightBitGemm, LongInt8SumsWrapOnlyInAnInt32Result) {
  constexpr std::int64_t k = (1 << 17) + 128;
  constexpr double sum = 128.0 * 128 * k;
  const Given lowest{1, k, int8, all(-128)};
  const GemmChoices whole = on_kernels({.schedule = Schedule::data_parallel});
  EXPECT_EQ(multiply(lowest, lowest, {1, 1, int32}, whole).at(0, 0), sum - 0x1p32);
  EXPECT_EQ(multiply(lowest, lowest, {1, 1, int32}, on_kernels({.splits = 2})).at(0, 0), sum - 0x1p32);
  const Given halved{1, k, int8, all(-128), per_row, all(0.5)};
  EXPECT_EQ(multiply(halved, halved, {1, 1, fp32}, whole).at(0, 0), sum / 4);
}

// Such sums have more bits than fp32, so this fails if any part of a reduction goes through it.
TEST_P(EightBitGemm, Int32SumsAreExactUnderEveryReduction) {
  constexpr std::int64_t k = 4097;
  const Given largest{2, k, int8, all(127)};
  for (const Reduction reduction :
       {Reduction::ordered, Reduction::unordered, Reduction::separate, Reduction::cluster}) {
    EXPECT_EQ(multiply(largest, largest, {2, 2, int32}, on_kernels({.splits = 2, .reduction = reduction})).codes,
              std::vector<double>(4, 127 * 127 * k))
        << reduction;
  }
}

TEST_P(EightBitGemm, NanAndInfinitySpoilOnlyTheirOwnRowOrColumn) {
  constexpr std::int64_t k = 200;
  for (const BlockShape block : {per_row, per_128}) {
    SCOPED_TRACE(concat(block));
    const std::int64_t across = block == per_row ? 1 : 2;
    const Given a{6,     k,
                  e5m2,  except(1, {{k + 3, nan}, {2 * k + 150, -infinity}}),
                  block, except(1, {{3 * across, nan}, {5 * across - 1, infinity}})};
    const Given weight{
        4, k, e4m3, except(1, {{k + 199, nan}, {3 * k + 150, 0}}), block, except(1, {{3 * across - 1, nan}})};
    const Result d = multiply(a, weight, {6, 4, fp32});
    const std::vector<std::vector<double>> expected{{k, nan, nan, k - 1},       {nan, nan, nan, nan},
                                                    {-infinity, nan, nan, nan}, {nan, nan, nan, nan},
                                                    {infinity, nan, nan, 0},    {k, nan, nan, k - 1}};
    for (int row = 0; row < 6; ++row) {
      for (int column = 0; column < 4; ++column) {
        const double got = d.at(row, column);
        const double right = expected[row][column];
        // The CPU multiplies the infinite scale by each product, one of which is 0, and a GPU by their sum.
        const bool either = row == 4 && column == 3;
        EXPECT_TRUE(either              ? !std::isfinite(got)
                    : std::isnan(right) ? std::isnan(got)
                                        : got == right)
            << row << ", " << column << ": " << got;
      }
    }
  }
}

TEST_P(EightBitGemm, ZeroBlocksAndZeroScalesAddNothing) {
  constexpr std::int64_t k = 384;
  // Row 0 has a block of zeros with a huge scale, row 1 a zero scale, and row 2 nothing but those.
  const Contents codes = [](std::int64_t index) { return index < 128 ? 0 : 2; };
  const Given a{3, k, e4m3, codes, per_128, except(1, {{0, 1e30}, {4, 0}, {6, 0}, {7, -0.0}, {8, 0}})};
  const Given weight{130, k, e4m3, all(1), per_square, except(1, {{5, 0}})};
  const Result d = multiply(a, weight, {3, 130, bf16});
  EXPECT_EQ((std::vector{d.at(0, 127), d.at(1, 127), d.at(2, 127)}), (std::vector{512.0, 512.0, 0.0}));
  EXPECT_EQ((std::vector{d.at(0, 128), d.at(1, 128), d.at(2, 128)}), (std::vector{256.0, 256.0, 0.0}));
}

TEST_P(EightBitGemm, KernelsMultiplyTheTwoScalesInFp32) {
  const bool in_fp32 = GetParam() != "cpu";
  for (const BlockShape block : {per_row, per_128}) {
    const Given tiny{1, 128, e4m3, all(256), block, all(0x1p-76)};
    EXPECT_EQ(multiply(tiny, tiny, {1, 1, fp32}).at(0, 0), in_fp32 ? 0 : 0x1p-129);
    const Given huge{1, 128, e4m3, all(0), block, all(0x1p64)};
    EXPECT_EQ(std::isnan(multiply(huge, huge, {1, 1, fp32}).at(0, 0)), in_fp32);
  }
}

TEST_P(EightBitGemm, QuantizedResultsSaturateAndMarkBlocksThatAreNotFinite) {
  const Given a{4, 1, bf16, except(0, {{1, 896}, {2, -infinity}, {3, 1}})};
  const Given weight{130, 1, bf16, except(1, {{1, -0.25}, {129, nan}})};
  const Result plain = multiply(a, weight, {4, 130, e4m3});
  EXPECT_EQ((std::vector{plain.at(1, 0), plain.at(1, 1), plain.at(2, 0)}), (std::vector{448.0, -224.0, -448.0}));
  EXPECT_TRUE(std::isnan(plain.at(3, 129)));

  const Result given = multiply(a, weight, {4, 130, e4m3, {}, BlockShape{}, all(-4)});
  EXPECT_EQ((std::vector{given.at(1, 0), given.at(1, 1), given.at(2, 0)}), (std::vector{-224.0, 56.0, 448.0}));

  const Result fresh = multiply(a, weight, {4, 130, e4m3, {}, per_128});
  EXPECT_EQ((std::vector{fresh.scales[0], fresh.at(0, 0)}), (std::vector{1.0, 0.0}));
  EXPECT_EQ((std::vector{fresh.scales[2], fresh.at(1, 0), fresh.at(1, 1)}), (std::vector{2.0, 448.0, -112.0}));
  EXPECT_EQ(fresh.scales[6], 1.0F / 448);
  for (const int spoilt : {1, 3, 4, 5, 7}) EXPECT_TRUE(std::isnan(fresh.scales[spoilt])) << spoilt;
  EXPECT_TRUE(std::isnan(fresh.at(2, 0)) && std::isnan(fresh.at(3, 128)));
}

TEST_P(EightBitGemm, BatchInvariantRowsHaveTheSameBitsForAnyM) {
  constexpr std::int64_t n = 136;
  constexpr std::int64_t k = 1100;
  const auto codes = [](int sequence) -> Contents {
    return [values = Values(Fill::normal, 0, sequence)](std::int64_t index) { return 50 * values.at(index); };
  };
  const Contents scales = [](std::int64_t index) { return Values(Fill::normal, 0, 2).scale_at(index); };
  for (const BlockShape of_b : {per_square, per_128, per_row}) {
    const BlockShape of_a = of_b == per_row ? per_row : per_128;
    std::vector<double> first_rows;
    for (const std::int64_t m : {2, 40, 300}) {
      Result d = multiply({m, k, e4m3, codes(0), of_a, scales}, {n, k, e4m3, codes(1), of_b, scales}, {m, n, fp32},
                          {.batch_invariant = true});
      d.codes.resize(2 * n);
      if (first_rows.empty()) first_rows = d.codes;
      EXPECT_EQ(d.codes, first_rows) << of_b << ", M = " << m;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(On, EightBitGemm, testing::Values("cpu", "emulator", "gpu"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace tilery
