// The checker must pass right results over caches and 8-bit codes, and see the mistakes that their kernels could make.
#include <gtest/gtest.h>

#include <functional>
#include <numeric>

#include "core/text.h"
#include "reference/attention.h"
#include "reference/check_attention.h"
#include "reference/host_matrix.h"

namespace tilery::reference {
namespace {

using DType::e4m3, DType::e5m2, DType::int8;

constexpr std::int64_t dim = 128;
constexpr std::int64_t heads = 4;
constexpr std::int64_t page_size = 16;

/// Each type of q and of the cache.
constexpr auto all_types =
    std::to_array<std::pair<DType, DType>>({{bf16, bf16}, {bf16, e4m3}, {e4m3, e4m3}, {e5m2, e5m2}, {int8, int8}});

/// One query of a few heads, with a spare page after its keys. 8-bit codes are 32 times what they stand for.
struct Decode {
  Decode(std::pair<DType, DType> types, std::int64_t keys, bool is_flat)
      : q(filled(types.first, {1, 1, heads, dim}, Values(Fill::normal, 0, 'q'), is_flat ? 0 : 1)),
        k(filled(types.second, {keys / page_size + 2, page_size, 1, dim}, Values(Fill::normal, 0, 'k'))),
        v(filled(types.second, k.view().shape, Values(is_flat ? Fill::integers : Fill::normal, 0, 'v'))),
        out(bf16, {1, 1, heads, dim}),
        table(k.view().shape[0]),
        operands{.q = q.view(),
                 .k = k.view(),
                 .v = v.view(),
                 .out = out.view(),
                 .scale = 0.088F,
                 .cached = keys,
                 .page_table = TensorView(table.data(), DType::int32, {1, std::ssize(table)})} {
    std::iota(table.begin(), table.end(), 0);
    operands.q_scale.value = 1 / code_of_one(types.first);
    operands.k_scale.value = operands.v_scale.value = 1 / code_of_one(types.second);
  }

  static float code_of_one(DType type) { return size_bytes(type) == 1 ? 32 : 1; }
  static HostMatrix filled(DType type, const Dims& shape, const Values& values, double factor = 1) {
    HostMatrix all(type, shape);
    for (std::int64_t at = 0; at < all.size(); ++at) all.set(at, factor * code_of_one(type) * values.at(at));
    return all;
  }

  /// The share of the elements that fail, if the result is that of slightly different operands.
  double failing_with(const std::function<void(AttentionOperands&)>& mistake) const {
    AttentionOperands mistaken = operands;
    mistake(mistaken);
    attention(mistaken);
    return static_cast<double>(check_attention(operands).wrong) / static_cast<double>(out.size());
  }

  HostMatrix q, k, v, out;
  std::vector<int> table;
  AttentionOperands operands;
};

TEST(ServingCheck, SeesOneKeyTooManyOrTooFew) {
  for (const auto& types : all_types) {
    for (const auto& [keys, is_flat, share] : {std::tuple(100, false, 0.1), {4000, true, 0.7}}) {
      SCOPED_TRACE(concat(types.first, ' ', types.second, ' ', keys));
      const Decode problem(types, keys, is_flat);
      EXPECT_EQ(problem.failing_with([](AttentionOperands&) {}), 0);
      for (const int more : {-1, 1})
        EXPECT_GT(problem.failing_with([&](AttentionOperands& of) { of.cached += more; }), share);
    }
  }
}

TEST(ServingCheck, SeesAWrongPageOrALostPart) {
  constexpr int keys = 2000;
  for (const auto& types : all_types) {
    SCOPED_TRACE(concat(types.first, ' ', types.second));
    const Decode problem(types, keys, /*is_flat=*/false);
    std::vector<int> wrong = problem.table;
    wrong[7] = wrong.back();
    EXPECT_GT(problem.failing_with([&](AttentionOperands& of) { of.page_table->data = wrong.data(); }), 0.1);
    EXPECT_GT(problem.failing_with([&](AttentionOperands& of) { of.left = keys - 128; }), 0.3);
  }
}

TEST(ServingCheck, SeesAScaleThatIsOffByThreePercent) {
  for (const DType type : {e4m3, int8}) {
    Decode problem({type, type}, 100, /*is_flat=*/false);
    for (const auto scale : {&AttentionOperands::q_scale, &AttentionOperands::k_scale, &AttentionOperands::v_scale,
                             &AttentionOperands::out_scale})
      EXPECT_GT(problem.failing_with([&](AttentionOperands& of) { (of.*scale).value *= 1.03F; }), 0.2) << type;
  }
}

TEST(ServingCheck, SeesAResultThatIsOneCodeOff) {
  for (const DType type : {e4m3, int8}) {
    Decode problem({type, type}, 100, /*is_flat=*/false);
    HostMatrix codes(type, problem.out.view().shape);
    problem.operands.out = codes.view();
    problem.operands.out_scale.value = 1 / 64.0F;
    EXPECT_EQ(problem.failing_with([](AttentionOperands&) {}), 0);
    for (std::int64_t at = 0; at < codes.size(); ++at) static_cast<std::uint8_t*>(codes.view().data)[at] ^= 1;
    EXPECT_GT(check_attention(problem.operands).wrong, codes.size() * 6 / 10) << type;
  }
}

TEST(ServingCheck, AsksForExactlyOneFromALongSumOfOnes) {
  // A sum of 13 fraction bits stops growing at 16384.
  for (const std::int64_t keys : {18000, 131072}) {
    HostMatrix zero(e4m3, {1, 1, 1, 1});
    HostMatrix one(e4m3, {1, 1, 1, 1}, std::vector{1.0});
    HostMatrix out(fp16, {1, 1, 1, 1});
    const TensorView ones = one.view({1, keys, 1, 1}, {0, 0, 0, 0});
    for (const double got : {1.0, 1 - 0x1p-11, 1 + 0x1p-10, 16384.0 / static_cast<double>(keys)}) {
      out.set(0, got);
      EXPECT_EQ(check_attention({.q = zero.view(), .k = ones, .v = ones, .out = out.view()}).passed(), got == 1) << got;
    }
  }
}

}  // namespace
}  // namespace tilery::reference
