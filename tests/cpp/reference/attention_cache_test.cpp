// Small examples of caches, scales and merging, whose results can be read off.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "reference/attention.h"
#include "reference/host_matrix.h"
#include "tilery/attention.h"

namespace tilery::reference {
namespace {

using DType::e4m3, DType::e5m2, DType::int32, DType::int8;
using testing::ElementsAre;

TEST(AttentionCache, LengthsPlaceTheDiagonalAndHideTheRest) {
  HostMatrix q(fp32, {2, 2, 1, 1});
  HostMatrix cache(fp32, {2, 4, 1, 1}, {1, 2, 3, nan, 5, nan, nan, nan});
  HostMatrix lengths(int32, {1, 2}, {3, 1});
  HostMatrix out(fp32, {2, 2, 1, 1});
  AttentionOptions options{.causal = Causal::bottom_right, .cache_seqlens = lengths.view({2}, {1})};
  tilery::attention(q.view(), cache.view(), cache.view(), out.view(), options);
  EXPECT_THAT(out.values(), ElementsAre(1.5, 2, 0, 5));
  options.cache_seqlens = 1;
  tilery::attention(q.view(), cache.view(), cache.view(), out.view(), options);
  EXPECT_THAT(out.values(), ElementsAre(0, 1, 0, 5));
}

TEST(AttentionCache, PagesAreTakenInTheOrderOfTheTable) {
  HostMatrix q(fp32, {1, 3, 1, 1});
  HostMatrix pages(fp32, {3, 2, 1, 1}, {6, nan, nan, nan, 1, 2});
  HostMatrix table(int32, {1, 3}, {2, 0, -1});
  HostMatrix out(fp32, {1, 3, 1, 1});
  tilery::attention(q.view(), pages.view(), pages.view(), out.view(),
                    {.causal = Causal::bottom_right, .cache_seqlens = 3, .page_table = table.view()});
  EXPECT_THAT(out.values(), ElementsAre(1, 1.5, 3));
}

TEST(AttentionCache, UncheckedLengthsAreClampedAndMissingPagesAreZeros) {
  HostMatrix q(fp32, {3, 1, 1, 1});
  HostMatrix pages(fp32, {3, 1, 1, 1}, {2, 4, 6});
  HostMatrix added(fp32, {3, 1, 1, 1}, {10, 20, 30});
  HostMatrix lengths(int32, {1, 3}, {-7, 1, 9});
  HostMatrix table(int32, {3, 2}, {0, -1, 1, 3, -1, 2});
  HostMatrix out(fp32, {3, 1, 1, 1});
  attention({.q = q.view(),
             .k = pages.view(),
             .v = pages.view(),
             .out = out.view(),
             .cache_seqlens = lengths.view({3}, {1}),
             .page_table = table.view(),
             .new_k = added.view()});
  EXPECT_THAT(pages.values(), ElementsAre(10, 4, 6));
  EXPECT_THAT(out.values(), ElementsAre(10, 2, 3));
}

/// Appends (1, 2, 3, 4, 5) at position 1, where the first pair makes a quarter turn and the second a half turn.
std::vector<double> rotated(bool interleaved) {
  HostMatrix token(bf16, {1, 1, 1, 5}, {1, 2, 3, 4, 5});
  HostMatrix cache(bf16, {1, 2, 1, 5});
  HostMatrix cos(fp32, {2, 2}, {nan, nan, 0, -1});
  HostMatrix sin(fp32, {2, 2}, {nan, nan, 1, 0});
  const TensorView none(nullptr, bf16, {1, 0, 1, 5});
  tilery::attention(none, cache.view(), cache.view(), none,
                    {.cache_seqlens = 1, .new_k = token.view(), .rotary = Rotary{cos.view(), sin.view(), interleaved}});
  return cache.values();
}

TEST(AttentionCache, RotaryTurnsItsPairsEvenWithNoQueries) {
  EXPECT_THAT(rotated(false), ElementsAre(0, 0, 0, 0, 0, -3, -2, 1, -4, 5));
  EXPECT_THAT(rotated(true), ElementsAre(0, 0, 0, 0, 0, -2, 1, -3, -4, 5));
}

TEST(AttentionCache, QueriesAdvanceOnlyWithCausalityOrAWindow) {
  const auto scores = [](Window window) {
    HostMatrix q(fp32, {1, 2, 1, 2}, {1, 0, 1, 0});
    HostMatrix token(fp32, {1, 1, 1, 2}, {3, 5});
    HostMatrix cache(fp32, {1, 1, 1, 2});
    HostMatrix cos(fp32, {2, 1}, {1, 0});
    HostMatrix sin(fp32, {2, 1}, {0, 1});
    HostMatrix out(fp32, {1, 2, 1, 2});
    HostMatrix lse(fp32, {1, 1, 2});
    tilery::attention(q.view(), cache.view(), cache.view(), out.view(),
                      {.scale = 1,
                       .window = window,
                       .lse = lse.view(),
                       .cache_seqlens = 0,
                       .new_k = token.view(),
                       .rotary = Rotary{cos.view(), sin.view()}});
    EXPECT_THAT(q.values(), ElementsAre(1, 0, 1, 0));
    return lse.values();
  };
  EXPECT_THAT(scores({}), ElementsAre(3, 3));
  EXPECT_THAT(scores({.left = 9}), ElementsAre(3, 5));
}

TEST(AttentionCache, NewTokensAreDividedByTheScaleOrCopiedAsTheyAre) {
  const auto appended = [](DType type, HostMatrix token, float scale) {
    HostMatrix cache(type, {1, 1, 1, 4}, {9, 9, 9, 9});
    const TensorView none(nullptr, bf16, {1, 0, 1, 4});
    tilery::attention(none, cache.view(), cache.view(), none,
                      {.cache_seqlens = 0, .new_k = token.view(), .k_scale = scale});
    return cache.values();
  };
  const HostMatrix token(fp16, {1, 1, 1, 4}, {0, 5, 38, -2000});
  EXPECT_THAT(appended(int8, token, 2), ElementsAre(0, 2, 19, -128));
  EXPECT_THAT(appended(e4m3, token, 2), ElementsAre(0, 2.5, 20, -448));
  EXPECT_THAT(appended(e4m3, token, 0), testing::Each(0));
  HostMatrix codes(e5m2, {1, 1, 1, 4}, {0, 1, 2, 3});
  *static_cast<std::uint8_t*>(codes.view().data) = 0x7c;
  EXPECT_THAT(appended(e5m2, codes, 2), ElementsAre(infinity, 1, 2, 3));
}

TEST(AttentionCodes, ScalesMultiplyTheInputsAndDivideTheResult) {
  HostMatrix q(int8, {1, 1, 4, 1}, {1, 1, 1, 1});
  HostMatrix k(int8, {1, 1, 2, 1}, {3, 5});
  HostMatrix out(int8, {1, 1, 4, 1});
  HostMatrix lse(fp32, {1, 4, 1});
  HostMatrix of_q(fp32, {1, 2}, {1, 10});
  HostMatrix of_v(fp32, {1, 2}, {7, 100});
  HostMatrix of_out(fp32, {1, 4}, {2, 0, 1, 8});
  tilery::attention(
      q.view(), k.view(), k.view(), out.view(),
      {.lse = lse.view(), .q_scale = of_q.view(), .k_scale = 2.0F, .v_scale = of_v.view(), .out_scale = of_out.view()});
  EXPECT_THAT(lse.values(), ElementsAre(6, 6, 100, 100));
  EXPECT_THAT(out.values(), ElementsAre(10, 0, 127, 62));
}

TEST(MergeAttention, WeighsEachPartByItsTotalEvenInPlace) {
  struct Row {
    double lse_a, out_a, lse_b, out_b, lse, out;
  };
  const double ln3 = std::log(3);
  for (const Row& row : {Row{0, 4, ln3, 8, std::log(4), 7},
                         {1e30, 4, -1e30, 8, 1e30, 4},
                         {-infinity, nan, 2, 8, 2, 8},
                         {-infinity, nan, -infinity, nan, -infinity, 0},
                         {3, nan, infinity, 0, infinity, 0},
                         {infinity, 2, infinity, 4, infinity, 3},
                         {-infinity, 1, nan, 1, nan, nan},
                         {nan, 1, infinity, 1, nan, nan}}) {
    HostMatrix out_a(fp64, {1, 1, 2}, {row.out_a, row.out_a});
    HostMatrix out_b(fp64, {1, 1, 2}, {row.out_b, row.out_b});
    HostMatrix lse_a(fp32, {1, 1}, std::vector{row.lse_a});
    HostMatrix lse_b(fp32, {1, 1}, std::vector{row.lse_b});
    merge_attention({out_a.view(), lse_a.view()}, {out_b.view(), lse_b.view()}, {out_b.view(), lse_a.view()});
    EXPECT_THAT(out_b.values(), testing::Each(testing::NanSensitiveDoubleNear(row.out, 1e-6)));
    EXPECT_THAT(static_cast<float>(lse_a.at(0)), testing::NanSensitiveFloatEq(static_cast<float>(row.lse)));
  }
}

}  // namespace
}  // namespace tilery::reference
