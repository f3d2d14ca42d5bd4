// GEMMs of fp32 inputs, for where kernels run.
#include <array>

#include "core/text.h"
#include "plan/catalogue.h"
#include "plan/sm90_kernels.h"
#include "trial/case_list.h"

namespace tilery {
namespace {

constexpr std::array precisions{Precision::tf32, Precision::bf16x6, Precision::bf16x8, Precision::bf16x9,
                                Precision::fp32};
constexpr std::array reductions{Reduction::ordered, Reduction::unordered, Reduction::separate};

struct FloatKernel {
  Precision precision;
  Consumers consumers;
  TileShape tile;
  std::optional<int> promotion_interval{};
};

/// One for each precision, and between them every interval.
constexpr auto small_kernels = std::to_array<FloatKernel>({{Precision::tf32, Consumers::single, {64, 64}},
                                                           {Precision::bf16x8, Consumers::single, {64, 64}},
                                                           {Precision::fp32, Consumers::single, {64, 64}},
                                                           {Precision::bf16x6, Consumers::single, {64, 64}, 32},
                                                           {Precision::bf16x9, Consumers::single, {64, 64}, 16}});
/// The first so many have loops of their own. The rest differ from bf16x8 only in their bands.
constexpr std::size_t loops = 3;
constexpr std::array<FloatKernel, loops> wide_kernels{{{Precision::tf32, Consumers::cooperative, {128, 256}},
                                                       {Precision::bf16x8, Consumers::cooperative, {128, 128}},
                                                       {Precision::fp32, Consumers::cooperative, {256, 64}}}};

GemmCase floats(std::int64_t m, std::int64_t n, std::int64_t k, std::optional<Precision> precision) {
  GemmCase test = aligned({.m = m, .n = n, .k = k});
  test.a_type = test.b_type = test.d_type = fp32;
  test.choices.precision = precision;
  return test;
}

GemmCase on(const FloatKernel& kernel, std::int64_t m, std::int64_t n, std::int64_t k) {
  GemmCase test = floats(m, n, k, kernel.precision);
  test.choices.kernel = kernel_name(kernel.consumers);
  test.choices.tile = kernel.tile;
  test.choices.promotion_interval = kernel.promotion_interval;
  test.choices.swap_operands = false;
  return test;
}

GemmCase with_addends(GemmCase test) {
  test.alpha = 0.5;
  test.beta = 2;
  test.bias = true;
  return test;
}

/// Each fill that tries the arithmetic of this precision.
void add_fills(CaseList& list, const std::string& prefix, const GemmCase& test) {
  const std::optional<Precision> precision = test.choices.precision;
  list.add_normal(prefix + "normal", test);
  list.add(prefix + "three_bands", test, Fill::three_bands);
  if (precision == Precision::bf16x8) list.add(prefix + "four_bands", test, Fill::four_bands);
  if (precision == Precision::bf16x9) list.add(prefix + "five_bands", test, Fill::five_bands);
  list.add(prefix + "whole_range", test, Fill::whole_range);
  list.add(prefix + "non_finite", test, Fill::non_finite);
}

/// The catalogue's cover, which has every precision with every tile, and each type of result and activation.
void add_variants(CaseList& list) {
  for (const Sm90Config& c : float_configs(Coverage::pairwise)) {
    FloatKernel kernel{c.precision, c.consumers, {c.tile_m, c.tile_n}};
    if (c.has_planes()) kernel.promotion_interval = c.promotion_interval;
    GemmCase test = with_addends(on(kernel, c.tile_m + 9, 2 * c.tile_n - 6, 2 * c.tile_k() + 5));
    if (is_gated(c.activation)) test.beta.reset();
    test.d_type = c.output;
    test.activation = c.activation;
    test.choices.schedule = Schedule::data_parallel;
    test.choices.cluster = ClusterShape{};
    test.choices.sm_limit = 1;
    list.add_normal(concat("fp32/variant/", c.precision, c.has_planes() ? concat("_every_", c.promotion_interval) : "",
                           '_', kernel_name(c.consumers), '_', kernel.tile),
                    test);
  }
}

void add_operands(CaseList& list, const FloatKernel& kernel) {
  const auto add = [&](std::string_view name, auto change) {
    GemmCase test = on(kernel, 70, 67, 75);
    change(test);
    list.add(concat("fp32/", kernel.precision, '/', name), test, test.beta ? Fill::integers : Fill::three_bands);
  };
  add("nn", [](GemmCase& test) { test.b.column_major = false; });
  add("tt", [](GemmCase& test) { test.a.column_major = true; });
  add("nt", [](GemmCase& test) { test.a.column_major = true, test.b.column_major = false; });
  add("odd_rows", [](GemmCase& test) { test.a = test.d = {}, test.b = {.column_major = true}; });
  add("offsets", [](GemmCase& test) { test.a.offset = 1, test.b.offset = 2, test.d.offset = 3; });
  add("steps", [](GemmCase& test) { test.a.step = 3, test.b = {.step = -2}; });
  add("rows_backwards_and_repeated", [](GemmCase& test) { test.a.line_step = -1, test.b.line_step = 0; });
  add("result_by_columns", [](GemmCase& test) { test.d.column_major = true; });
  add("1x1x1", [](GemmCase& test) { test.m = test.n = test.k = 1; });
  add("one_row", [](GemmCase& test) { test.m = 1; });
  add("one_column", [](GemmCase& test) { test.n = 1; });
  add("64x64x64", [](GemmCase& test) { test.m = test.n = test.k = 64; });
  add("m_0", [](GemmCase& test) { test.m = 0; });
  add("n_0", [](GemmCase& test) { test.n = 0; });
  add("k_0", [](GemmCase& test) { test = with_addends(test), test.k = 0; });
  add("batches", [](GemmCase& test) { test.m = 9, test.a_batch = test.b_batch = {2}; });
  add("one_weight_for_a_batch", [](GemmCase& test) { test.m = 30, test.a_batch = {3}; });
  add("broadcast_both_ways", [](GemmCase& test) {
    test.m = test.n = 9;
    test.a_batch = {2, 1};
    test.b_batch = {3};
    test.b.column_major = false;
  });
  add("unread_c", [](GemmCase& test) { test.beta = 0; });
  add("c_in_place_by_plan", [](GemmCase& test) {
    test = with_addends(test);
    test.c_form = CForm::output;
    test.entry = Entry::plan;
  });
  add("swapped", [](GemmCase& test) { test = with_addends(test), test.choices.swap_operands = true; });
  add("constant_b", [](GemmCase& test) { test.choices.constant_b = true; });
  add("more_steps_than_stages", [](GemmCase& test) { test.m = test.n = 9, test.k = 1100, test.choices.splits = 1; });
}

void add_schedules(CaseList& list, const FloatKernel& kernel) {
  const std::string prefix = concat("fp32/", kernel.precision, '/');
  GemmCase whole = on(kernel, kernel.tile.m - 5, kernel.tile.n + 8, 5 * 64 - 8);
  whole.entry = Entry::plan;
  whole.choices.cluster = ClusterShape{};
  for (const Reduction reduction : reductions) {
    GemmCase test = with_addends(whole);
    test.choices.reduction = reduction;
    test.choices.sm_limit = 3;
    test.choices.schedule = Schedule::stream_k;
    list.add(concat(prefix, "stream_k_", reduction), test);
    test.n = kernel.tile.n - 3;
    test.choices.schedule = Schedule::split_k;
    test.choices.splits = 3;
    // Atomic additions are exact only on integers.
    list.add(concat(prefix, "split_k_", reduction), test,
             reduction == Reduction::unordered ? Fill::integers : Fill::normal);
  }
  GemmCase test = whole;
  test.n = kernel.tile.n - 3;
  test.choices.splits = 2;
  test.choices.reduction = Reduction::cluster;
  list.add(prefix + "split_k_cluster", test, Fill::three_bands);

  for (const ClusterShape cluster : {ClusterShape{2, 1}, ClusterShape{1, 2}}) {
    test = on(kernel, cluster.m * kernel.tile.m - 5, cluster.n * kernel.tile.n - 5, 72);
    test.choices.schedule = Schedule::data_parallel;
    test.choices.cluster = cluster;
    list.add(concat(prefix, "cluster_", cluster), test, Fill::three_bands);
  }
}

}  // namespace

void add_float_cases(CaseList& list) {
  add_variants(list);
  for (const FloatKernel& kernel : small_kernels) {
    GemmCase test = on(kernel, 70, 67, 150);
    test.choices.schedule = Schedule::data_parallel;
    add_fills(list, concat("fp32/", kernel.precision, '/'), test);
  }
  for (std::size_t loop = 0; loop < loops; ++loop) {
    add_operands(list, small_kernels[loop]);
    add_schedules(list, wide_kernels[loop]);
  }
  add_fills(list, "fp32/planned/", floats(70, 67, 75, {}));
}

void add_large_float_cases(CaseList& list) {
  for (const Precision precision : precisions) {
    const std::string prefix = concat("large/fp32/", precision, '/');
    add_fills(list, prefix, floats(1100, 1030, 1027, precision));
    list.add_normal(prefix + "long_k", floats(128, 128, 65536, precision));
    list.add(prefix + "8_rows", floats(8, 4096, 4096, precision), Fill::three_bands);
    GemmCase test = floats(2049, 4095, 515, precision);
    test.a = {.column_major = true};
    test.b = {};
    list.add(prefix + "nt", test, Fill::three_bands);
  }
  GemmCase test = floats(4096, 4096, 4096, {});
  list.add("large/fp32/4096x4096x4096", test, Fill::three_bands);
  test = floats(3, 5, 7, {});
  test.a_batch = test.b_batch = {70000};
  list.add("large/fp32/70000_batches", test, Fill::three_bands);
  test.choices.precision = Precision::bf16x8;
  list.add("large/fp32/70000_split_batches", test, Fill::three_bands);
}

}  // namespace tilery
