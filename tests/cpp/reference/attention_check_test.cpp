// The checker must pass right results and see one key that is wrongly shown or hidden.
#include <gtest/gtest.h>

#include <functional>

#include "reference/attention.h"
#include "reference/check_attention.h"
#include "reference/host_matrix.h"

namespace tilery::reference {
namespace {

constexpr std::int64_t dim = 64;

/// Causal, with one head.
struct Problem {
  Problem(DType type, std::int64_t queries, std::int64_t keys, bool is_flat)
      : q(is_flat ? HostMatrix(type, {1, queries, 1, dim})
                  : HostMatrix(type, {1, queries, 1, dim}, Values(Fill::normal, 0, 'q'))),
        k(type, {1, keys, 1, dim}, Values(Fill::normal, 0, 'k')),
        v(type, {1, keys, 1, dim}, Values(is_flat ? Fill::integers : Fill::normal, 0, 'v')),
        out(type, {1, queries, 1, dim}),
        lse(fp32, {1, 1, queries}),
        operands{.q = q.view(), .k = k.view(), .v = v.view(), .out = out.view(), .scale = 0.125F, .right = 0} {}

  /// Judges the result of slightly different operands.
  CheckReport check_with(const std::function<void(AttentionOperands&)>& mistake) const {
    AttentionOperands mistaken = operands;
    mistake(mistaken);
    attention(mistaken);
    return check_attention(operands, Arithmetic::tensor_core, cores);
  }
  [[nodiscard]] bool passes_when_right() const {
    return check_with([](AttentionOperands&) {}).passed();
  }

  HostMatrix q, k, v, out, lse;
  AttentionOperands operands;
  TensorCores cores = TensorCores::hopper;
};

TEST(AttentionCheck, SeesAShiftedDiagonalOrWindow) {
  struct Row {
    DType type;
    int keys;
    bool is_flat;
    double share;  // Of the elements, at least.
  };
  for (const auto [type, keys, is_flat, share] :
       {Row{bf16, 100, false, 0.3}, {fp16, 400, false, 0.4}, {bf16, 4000, true, 0.7}, {fp16, 4000, true, 0.8}}) {
    SCOPED_TRACE(keys);
    Problem problem(type, 32, keys + 40, is_flat);
    problem.operands.left = keys;
    problem.operands.right = 1;
    EXPECT_TRUE(problem.passes_when_right());
    const double least = share * static_cast<double>(problem.out.size());
    for (const TensorCores cores : {TensorCores::hopper, TensorCores::volta}) {
      problem.cores = cores;
      for (const int shift : {-1, 1}) {
        EXPECT_GT(problem.check_with([&](AttentionOperands& of) { of.right += shift; }).wrong, least);
        EXPECT_GT(problem.check_with([&](AttentionOperands& of) { of.left += shift; }).wrong, least);
      }
    }
  }
}

TEST(AttentionCheck, SeesAShiftedSequenceBoundary) {
  Problem problem(bf16, 40, 600, /*is_flat=*/true);
  const auto view = [](const std::array<int, 3>& entries) { return TensorView(entries.data(), DType::int32, {3}); };
  const std::array of_q{0, 20, 40};
  const std::array of_k{0, 300, 600};
  const std::array later_q{0, 21, 40};
  const std::array earlier_k{0, 299, 600};
  problem.operands.cu_seqlens_q = view(of_q);
  problem.operands.cu_seqlens_k = view(of_k);
  problem.operands.right = max_attention_tokens;
  EXPECT_TRUE(problem.passes_when_right());
  EXPECT_GT(problem.check_with([&](AttentionOperands& of) { of.cu_seqlens_q = view(later_q); }).wrong, dim * 9 / 10);
  EXPECT_GT(problem.check_with([&](AttentionOperands& of) { of.cu_seqlens_k = view(earlier_k); }).wrong,
            problem.out.size() * 8 / 10);
}

TEST(AttentionCheck, SeesOneKeyOfManyInTheLogSumExp) {
  Problem problem(bf16, 1, 50000, /*is_flat=*/true);
  problem.operands.lse = problem.lse.view();
  EXPECT_TRUE(problem.passes_when_right());
  const float wrong = std::log(49999.0F);
  problem.lse.set(0, wrong);
  const CheckReport report = check_attention(problem.operands);
  ASSERT_EQ(report.wrong, 1);
  EXPECT_EQ(report.mismatches[0].index, (Dims{0, 0, 0}));
  EXPECT_EQ(report.mismatches[0].got, wrong);
}

TEST(AttentionCheck, SeesSmallMistakesInTheScores) {
  Problem problem(bf16, 32, 100, /*is_flat=*/false);
  const float sink = 3;
  problem.operands.softcap = 5;
  problem.operands.sinks = TensorView(&sink, fp32, {1});
  EXPECT_TRUE(problem.passes_when_right());
  EXPECT_FALSE(problem.check_with([](AttentionOperands& of) { of.scale *= 1.03F; }).passed());
  EXPECT_FALSE(problem.check_with([](AttentionOperands& of) { of.softcap = 6; }).passed());
  EXPECT_FALSE(problem.check_with([](AttentionOperands& of) { of.sinks.reset(); }).passed());
}

TEST(AttentionCheck, StaysSharpForHugeScores) {
  Problem problem(bf16, 32, 100, /*is_flat=*/false);
  problem.operands.scale = 1e9F;
  EXPECT_TRUE(problem.passes_when_right());
  for (std::int64_t at = 0; at < problem.out.size(); ++at) problem.out.set(at, problem.out.at(at) * 1.03);
  EXPECT_GT(check_attention(problem.operands).wrong, problem.out.size() * 9 / 10);
}

TEST(AttentionCheck, SeesAZeroOrHalvedResultOfTheLongestFp16Sums) {
  struct Row {
    bool has_ones;  // In V. Otherwise it is normal.
    double factor;
    double share;  // Of the elements, at least.
  };
  for (const auto [has_ones, factor, share] : {Row{true, 0, 1}, {true, 0.5, 1}, {false, 0, 0.5}, {false, 0.5, 0.2}}) {
    Problem problem(fp16, 8, max_fp16_sum_keys, /*is_flat=*/false);
    problem.operands.fast_accumulate = true;
    for (std::int64_t at = 0; has_ones && at < problem.v.size(); ++at) problem.v.set(at, 1);
    EXPECT_TRUE(problem.passes_when_right());
    for (std::int64_t at = 0; at < problem.out.size(); ++at) problem.out.set(at, problem.out.at(at) * factor);
    EXPECT_GE(check_attention(problem.operands).wrong, share * static_cast<double>(problem.out.size())) << factor;
  }
}

TEST(AttentionCheck, AnInfiniteSinkAsksForExactlyZero) {
  Problem problem(bf16, 12, 9, /*is_flat=*/false);
  const float sink = infinity;
  problem.operands.sinks = TensorView(&sink, fp32, {1});
  problem.operands.lse = problem.lse.view();
  EXPECT_TRUE(problem.passes_when_right());
  problem.out.set(11 * dim, 1e-30);
  problem.lse.set(11, 3e38);
  EXPECT_EQ(check_attention(problem.operands).wrong, 2);
}

TEST(AttentionCheck, AVoidBoundStillAsksForAFiniteResult) {
  Problem problem(fp16, 1, 9, /*is_flat=*/false);
  HostMatrix mask(fp32, {1, 1, 1, 9}, std::vector(9, -3.4e38));
  problem.operands.mask = mask.view();
  EXPECT_TRUE(problem.passes_when_right());
  problem.out.set(0, infinity);
  EXPECT_EQ(check_attention(problem.operands).wrong, 1);
}

TEST(AttentionCheck, ASampleHasTheEdgesAndFindsEveryNan) {
  // Values of 0 make a result of 0 right, with no need to compute it.
  Problem problem(bf16, 4096, 4096, /*is_flat=*/true);
  HostMatrix zeros(bf16, {1, 4096, 1, dim});
  problem.operands.v = zeros.view();
  for (const std::int64_t query : {0, 4095}) problem.out.set(query * dim, 1);
  for (std::int64_t query = 100; query < 200; ++query) problem.out.set(query * dim + 1, nan);
  const CheckReport report = check_attention(problem.operands);
  EXPECT_LT(report.checked, problem.out.size() / 2);
  EXPECT_EQ(report.wrong, 102);
}

}  // namespace
}  // namespace tilery::reference
