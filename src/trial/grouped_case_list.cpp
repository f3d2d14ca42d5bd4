#include "trial/grouped_case_list.h"

#include <algorithm>
#include <numeric>

#include "ops/described_group.h"
#include "trial/float_cases.h"

namespace tilery {
namespace {

std::int64_t& split_length(GroupedCase& test) {
  return test.split == Split::k ? test.whole.k : test.split == Split::columns ? test.whole.n : test.whole.m;
}

}  // namespace

GroupedCase planned(Split split, Sizes sizes, std::int64_t spare, std::int64_t across, std::int64_t depth) {
  GroupedCase test{.whole = aligned({.m = across, .n = split == Split::k ? depth : across, .k = depth}),
                   .split = split};
  if (split == Split::k) {  // As a weight's gradient has them.
    test.whole.a.column_major = true;
    test.whole.b.column_major = false;
  }
  if (split != Split::masked) std::partial_sum(sizes.begin(), sizes.end(), sizes.begin());
  split_length(test) = (sizes.empty() ? 0 : std::ranges::max(sizes)) + spare;
  test.sizes = std::move(sizes);
  return test;
}

Sizes random_sizes(int groups, int most, std::uint64_t seed) {
  Sizes sizes(groups);
  for (int group = 0; group < groups; ++group) sizes[group] = static_cast<int>(random_bits(seed, group) % (most + 1));
  return sizes;
}

GroupedCase with_epilogue(GroupedCase test) {
  test.whole.alpha = 0.5;
  test.whole.bias = test.bias_per_group = true;
  test.alphas = !is_complex(test.whole.d_type) || !test.listed.empty();
  if (is_gated(test.whole.activation)) return test;
  test.whole.beta = -1;
  test.betas = test.alphas;
  return test;
}

GroupedCase with_formats(GroupedCase test, std::optional<Format> a, std::optional<Format> b) {
  test.whole.a_format = a;
  test.whole.b_format = b;
  test.whole.b_scales.global_scale = b && b->scale == DType::ue4m3;
  if (b) test.whole.b.column_major = true;
  return test;
}

GroupedCase with_activation(GroupedCase test, Activation activation) {
  test.whole.activation = activation;
  return with_epilogue(std::move(test));
}

GroupedCase float_list(const GemmCase& whole) {
  GroupedCase test{.whole = with_addends(whole), .alphas = true, .betas = true};
  test.listed = {{37, 36, 41}, {0, 16, 16}, {70, 9, 72}, {5, 0, 16}, {1, 67, 1}, {20, 24, 0}, {3, 5, 8}};
  if (is_gated(whole.activation)) {
    test.whole.beta.reset();
    for (auto& [m, n, k] : test.listed) n *= 2;
  }
  return test;
}

/// Nothing repacks most such groups, so their lines must be aligned even with 8 bits or 4.
GroupedCase described(GroupedCase test) {
  GemmCase& whole = test.whole;
  const int multiple =
      whole.a_format && whole.b_format ? k_multiple(whole.a_format->element, whole.b_format->element) : 1;
  test.passing = Passing::described;
  whole.a.line_alignment = whole.b.line_alignment = multiple > 1 ? 64 : 16;
  if (whole.a_type == fp32) whole.b.column_major = true;
  for (auto& [m, n, k] : test.listed) k = round_up<std::int64_t>(k, multiple);
  return test;
}

GroupedCase described_badly(GroupedCase test) {
  test = described(std::move(test));
  test.passing = Passing::described_badly;
  test.whole.beta = 1, test.whole.c_form = CForm::output;  // So d holds no NaN before the call.
  return test;
}

}  // namespace tilery
