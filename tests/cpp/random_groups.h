#pragma once

#include <algorithm>
#include <optional>
#include <random>
#include <vector>

#include "plan/grouped_plan.h"
#include "plan/targets.h"

namespace tilery {

/// A plan of any form, with any choices, for groups of random sizes. A quarter of them are empty.
class RandomGroups {
 public:
  RandomGroups(unsigned seed, int count) : random_(seed) {
    const int most = count > 100 ? 150 : up_to(1) == 0 ? 40 : 900;
    GroupedProblem problem{.whole = {.batch = count, .m = up_to(most), .n = up_to(most), .k = up_to(4000)}};
    GemmProblem& whole = problem.whole;
    const unsigned form = seed % 6;  // Rows, columns, K, trimmed K, masked or listed.
    problem.axis = form == 1 ? Axis::n : form == 2 || form == 3 ? Axis::k : Axis::m;
    problem.group_form = form == 3 ? GroupForm::trimmed : form == 5 ? GroupForm::listed : GroupForm::shifted;
    problem.shares_out = form < 4;
    problem.typical_size = up_to(1 << up_to(12));
    are_counts = form == 4;
    if (form == 3) whole.input = whole.b_input = DType::e4m3;
    if (form == 2) whole.a_k_major = whole.b_k_major = false;

    std::int64_t& length = problem.axis == Axis::m ? whole.m : problem.axis == Axis::n ? whole.n : whole.k;
    for (int group = 0, end = 0; group < count; ++group) {
      const int size = up_to(3) == 0 ? 0 : up_to(length);
      sizes.push_back(problem.shares_out ? end += size : size);
    }
    if (problem.shares_out) length = (sizes.empty() ? 0 : sizes.back()) + up_to(9);
    if (form == 5) {
      for (const int m : sizes) listed_.push_back({.m = m, .n = up_to(whole.n), .k = up_to(whole.k)});
      if (up_to(1) == 0) problem.known_shapes = listed_;
    }
    plan = plan_grouped(problem, choices(), describe_target("sm_90a"));
  }

  /// From 0 to `most`.
  int up_to(std::int64_t most) { return static_cast<int>(random_() % (most + 1)); }

  /// In the kernel's terms, with `sizes` clamped as a GPU does it.
  [[nodiscard]] std::vector<GroupShape> shapes() const {
    std::vector<GroupShape> all = listed_;
    if (plan.gemm.swapped) {
      for (GroupShape& shape : all) std::swap(shape.m, shape.n);
    }
    if (!plan.tiling.shares_tensors) return all;
    for (int begin = 0; const int size : sizes) {
      const int end = std::clamp(size, begin, plan.tiling.length());
      all.push_back(plan.tiling.shape(begin, end));
      if (!are_counts) begin = end;
    }
    return all;
  }

  GroupedPlan plan;
  std::vector<int> sizes;
  bool are_counts = false;

 private:
  GemmChoices choices() {
    constexpr ClusterShape clusters[] = {{.m = 1, .n = 1}, {.m = 2, .n = 1}, {.m = 1, .n = 2}};
    return {.cluster = up_to(1) == 0 ? std::optional(clusters[up_to(2)]) : std::nullopt,
            .raster = up_to(1) == 0 ? Raster::along_m : Raster::along_n,
            .swizzle = 1 + up_to(15),
            .sm_limit = 2 + up_to(130),
            .batch_invariant = up_to(7) == 0};
  }

  std::mt19937 random_;
  std::vector<GroupShape> listed_;
};

}  // namespace tilery
