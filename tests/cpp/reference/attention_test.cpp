// Examples that are worked out by hand.
#include "reference/attention.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <numbers>

#include "reference/host_matrix.h"
#include "tilery/attention.h"

namespace tilery::reference {
namespace {

using Numbers = std::vector<double>;
using std::numbers::ln2;
using testing::ElementsAre;

auto are_near(const Numbers& values) { return testing::Pointwise(testing::DoubleNear(1e-6), values); }

struct Result {
  Numbers out;
  Numbers lse;
};

/// One head of size 1, where value j is j + 1.
Result run(const Numbers& queries, const Numbers& keys, AttentionOptions options = {}) {
  const bool is_packed = options.cu_seqlens_q.has_value();
  const auto shape = [&](const Numbers& of) {
    return is_packed ? Dims{std::ssize(of), 1, 1} : Dims{1, std::ssize(of), 1, 1};
  };
  HostMatrix q(fp64, shape(queries), queries);
  HostMatrix k(fp64, shape(keys), keys);
  HostMatrix v(fp64, shape(keys));
  for (std::int64_t key = 0; key < v.size(); ++key) v.set(key, static_cast<double>(key + 1));
  HostMatrix out(fp64, shape(queries), Numbers(queries.size(), nan));
  HostMatrix lse(fp32, is_packed ? Dims{1, q.size()} : Dims{1, 1, q.size()}, Numbers(queries.size(), nan));
  options.lse = lse.view();
  tilery::attention(q.view(), k.view(), v.view(), out.view(), options);
  return {out.values(), lse.values()};
}

Result run_flat(std::size_t queries, std::size_t keys, const AttentionOptions& options) {
  return run(Numbers(queries), Numbers(keys), options);
}

TensorView vector_of(const std::vector<int>& values) { return {values.data(), DType::int32, {std::ssize(values)}}; }

TEST(Attention, CausalCorners) {
  EXPECT_THAT(run_flat(2, 5, {.causal = Causal::bottom_right}).out, ElementsAre(2.5, 3));
  EXPECT_THAT(run_flat(5, 2, {.causal = Causal::bottom_right}).out, ElementsAre(0, 0, 0, 1, 1.5));
  EXPECT_THAT(run_flat(2, 5, {.causal = Causal::top_left}).out, ElementsAre(1, 1.5));
  EXPECT_THAT(run_flat(5, 2, {.causal = Causal::top_left}).out, ElementsAre(1, 1.5, 1.5, 1.5, 1.5));
}

TEST(Attention, AWindowIncludesBothEnds) {
  EXPECT_THAT(run_flat(4, 6, {.window = {1, 2}}).out, ElementsAre(3.5, 4.5, 5, 5.5));
  EXPECT_THAT(run_flat(4, 6, {.causal = Causal::top_left, .window = {1, 2}}).out, ElementsAre(1, 1.5, 2.5, 3.5));
}

TEST(Attention, AnyFiniteScale) {
  EXPECT_THAT(run({ln2}, {0, 1}).out, are_near({5.0 / 3}));
  EXPECT_THAT(run({ln2}, {0, 1}).lse, are_near({std::log(3)}));
  EXPECT_THAT(run({ln2}, {0, 1}, {.scale = -2}).out, are_near({1.2}));
  EXPECT_THAT(run({ln2}, {0, 1}, {.scale = 0}).out, ElementsAre(1.5));
  EXPECT_THAT(run({1, -1}, {1, 2}, {.scale = 1e30F}).out, ElementsAre(2, 1));
}

TEST(Attention, TheCapComesAfterTheScaleAndBeforeAlibiAndTheMask) {
  const float slope = 3;
  const std::array added{7.0F, 0.0F};
  const Result result = run({1}, {4, 0},
                            {.scale = 0.5F,
                             .softcap = 2,
                             .alibi_slopes = TensorView(&slope, fp32, {1}),
                             .mask = TensorView(added.data(), fp32, {2})});
  const double first = std::exp(2 * std::tanh(1) - 3 + 7);
  EXPECT_THAT(result.out, are_near({(first + 2) / (first + 1)}));
  EXPECT_THAT(result.lse, are_near({std::log(first + 1)}));
}

TEST(Attention, ASinkJoinsTheDenominator) {
  float sink = std::log(2.0F);
  const AttentionOptions options{.causal = Causal::bottom_right, .sinks = TensorView(&sink, fp32, {1})};
  EXPECT_THAT(run_flat(3, 2, options).out, are_near({0, 1.0 / 3, 0.75}));
  EXPECT_THAT(run_flat(3, 2, options).lse, are_near({ln2, std::log(3), 2 * ln2}));
  sink = -infinity;
  EXPECT_THAT(run_flat(3, 2, options).out, ElementsAre(0, 1, 1.5));
  EXPECT_EQ(run_flat(3, 2, options).lse[0], -infinity);
  sink = infinity;
  EXPECT_THAT(run_flat(3, 2, options).out, testing::Each(0));
  EXPECT_THAT(run_flat(3, 2, options).lse, testing::Each(infinity));
}

TEST(Attention, MaskedRows) {
  const std::array<std::uint8_t, 4> attends{0, 0, 0, 7};
  const Result hidden = run({1, 1}, {nan, 0}, {.mask = TensorView(attends.data(), DType::boolean, {2, 2})});
  EXPECT_THAT(hidden.out, ElementsAre(0, 2));
  EXPECT_THAT(hidden.lse, ElementsAre(-infinity, 0));

  HostMatrix added(fp32, {2, 3}, {-infinity, -infinity, -infinity, -infinity, -3.4e38, -3.4e38});
  const Result lowered = run({1, 1}, {nan, 0, 0}, {.mask = added.view()});
  EXPECT_THAT(lowered.out, ElementsAre(0, 2.5));
  EXPECT_THAT(lowered.lse, ElementsAre(-infinity, -3.4e38F));
}

TEST(Attention, AVisibleNanSpoilsItsRow) {
  EXPECT_THAT(run({1, 1}, {0, nan}, {.causal = Causal::top_left}).out, ElementsAre(1, testing::IsNan()));
  EXPECT_THAT(run({1}, {nan}).out, ElementsAre(testing::IsNan()));
}

TEST(Attention, PackedSequences) {
  const auto run_packed = [](std::size_t queries, const std::vector<int>& of_q, const std::vector<int>& of_k) {
    return run_flat(queries, 8, {.cu_seqlens_q = vector_of(of_q), .cu_seqlens_k = vector_of(of_k)});
  };
  EXPECT_THAT(run_packed(2, {0, 0, 1, 1, 2}, {0, 0, 3, 3, 8}).out, ElementsAre(2, 6));
  const Result loose = run_packed(4, {1, 2, 3}, {2, 2, 6});
  EXPECT_THAT(loose.out, ElementsAre(0, 0, 4.5, 0));
  EXPECT_THAT(loose.lse, ElementsAre(-infinity, -infinity, std::log(4.0F), -infinity));
}

TEST(Attention, BadBoundariesAreClampedAndThenRaised) {
  const std::vector<int> of_q{-3, 4, 2, 99};
  const std::vector<int> of_k{1, 0, 7, 5};
  const TensorView tokens(nullptr, bf16, {1, 6, 1, 1});
  std::vector<std::array<std::int64_t, 4>> found;
  for (const Sequence& sequence : sequences_of(
           {.q = tokens, .k = tokens, .out = tokens, .cu_seqlens_q = vector_of(of_q), .cu_seqlens_k = vector_of(of_k)}))
    found.push_back({sequence.first_query, sequence.queries, sequence.first_key, sequence.keys});
  EXPECT_THAT(found, ElementsAre(ElementsAre(0, 4, 1, 0), ElementsAre(4, 2, 6, 0)));
}

TEST(Attention, NeighbouringHeadsShareTheirKeysAndValues) {
  HostMatrix q(fp32, {2, 1, 4, 1});
  HostMatrix v(fp32, {2, 1, 2, 1}, {1, 2, 3, 4});
  HostMatrix out(fp32, {2, 1, 4, 1});
  tilery::attention(q.view(), v.view(), v.view(), out.view());
  EXPECT_THAT(out.values(), ElementsAre(1, 1, 2, 2, 3, 3, 4, 4));
}

}  // namespace
}  // namespace tilery::reference
