#include "trial/float_group_cases.h"

#include <utility>

#include "core/complex.h"
#include "core/text.h"
#include "plan/catalogue.h"
#include "trial/float_cases.h"

namespace tilery {
namespace {

GemmCase small_planar_kernel() { return on(FloatKernel{{}, Consumers::single, {64, 32}}, DType::planar_bf16); }

void add_float_list_operands(GroupedList& list, const std::string& prefix, const GemmCase& kernel,
                             Passing passing = Passing::list) {
  const auto add = [&](std::string_view name, auto change) {
    GroupedCase test = float_list(kernel);
    test.passing = passing;
    change(test, test.whole);
    list.add(concat(prefix, name), test);
  };
  add("swapped", [](GroupedCase&, GemmCase& whole) { whole = swapped(whole); });
  add("nt", [](GroupedCase&, GemmCase& whole) { whole.a.column_major = true, whole.b.column_major = false; });
  add("misaligned", [](GroupedCase&, GemmCase& whole) { whole.a = whole.b = whole.c = whole.d = {.offset = 1}; });
  add("in_place_by_columns",
      [](GroupedCase&, GemmCase& whole) { whole.c_form = CForm::output, whole.d.column_major = true; });
  add("one_sm", [](GroupedCase&, GemmCase& whole) { whole.choices.sm_limit = 1, whole.entry = Entry::plan; });
  add("all_empty", [](GroupedCase& test, GemmCase&) { test.listed = {{0, 8, 8}, {8, 0, 8}}; });
  add("no_depth", [](GroupedCase& test, GemmCase&) { test.listed = {{9, 8, 0}, {3, 5, 0}}; });
  add("few_tiles_cut_k", [](GroupedCase& test, GemmCase&) { test.listed = {{9, 12, 1100}, {3, 8, 16}}; });
  if (!is_complex(kernel.a_type)) return;
  add("conjugated", [](GroupedCase&, GemmCase& whole) { whole.conjugate_a = true, whole.bias_storage.step = -2; });
  add("conjugated_and_swapped", [](GroupedCase&, GemmCase& whole) {
    whole = swapped(whole);
    whole.conjugate_b = whole.d.column_major = true;
  });
  add("planar_addends", [](GroupedCase&, GemmCase& whole) {
    whole.c_type = DType::planar_fp16;
    whole.bias_type = DType::planar_fp32;
    whole.c.planes = whole.bias_storage.planes = Planes::before;
  });
}

void add_float_lists(GroupedList& list, bool runs_kernels) {
  const std::string fp32_prefix = "grouped/list/fp32/";
  const std::string complex_prefix = "grouped/list/complex/";
  for (const GemmConfig& c : listed_float_configs(Coverage::pairwise)) {
    if (runs_kernels)
      list.add((c.complex ? complex_prefix : fp32_prefix) + "variant/" + variant_name(c), float_list(on(c)),
               Fill::normal);
  }
  for (const Precision precision : all_precisions) {
    const GroupedCase test{.whole = of_type(fp32, precision), .listed = float_list({}).listed};
    const Fill finest = precision == Precision::bf16x9   ? Fill::five_bands
                        : precision == Precision::bf16x8 ? Fill::four_bands
                                                         : Fill::three_bands;
    if (runs_kernels) list.add(concat(fp32_prefix, precision), test, finest);
  }
  add_float_list_operands(list, fp32_prefix + "tf32/",
                          on(FloatKernel{Precision::tf32, Consumers::cooperative, {128, 128}}));
  add_float_list_operands(list, complex_prefix + "bf16x8/", on(small_float_kernels[1], complex64));
  add_float_list_operands(list, complex_prefix + "planar_bf16/", small_planar_kernel());

  GroupedCase many = float_list(on(small_float_kernels[1], complex64));
  many.listed.clear();
  for (int group = 0; group < 90; ++group) many.listed.push_back({1 + group % 5, 1 + group % 7, group % 3});
  list.add(complex_prefix + "90_groups", many);
  list.add(fp32_prefix + "planned", float_list(of_type(fp32)), Fill::normal);
  list.add(complex_prefix + "planned", float_list(of_type(complex64)), Fill::normal);
}

/// Groups that only the GPU knows, with inputs that it copies. They take the kernels of the lists.
void add_copied(GroupedList& list, bool runs_kernels) {
  const std::string prefix = "grouped/floats/described/";
  add_float_list_operands(list, prefix + "planar_bf16/", small_planar_kernel(), Passing::described);
  GroupedCase complex = described(float_list(on(small_float_kernels[1], complex64)));
  if (runs_kernels) list.add(prefix + "complex64_bad_groups", described_badly(complex));
  complex.whole = swapped(complex.whole);
  complex.whole.conjugate_a = complex.whole.conjugate_b = complex.whole.a.column_major = true;
  list.add(prefix + "complex64_conjugated_and_swapped", complex);
  if (!runs_kernels) return;
  // A CTA of the copy takes several tiles.
  GroupedCase split{.whole = of_type(fp32, Precision::bf16x8),
                    .typical_size = 26,
                    .listed = {{37, 36, 41}, {0, 16, 16}, {70, 9, 130}, {20, 24, 0}, {1, 67, 1}},
                    .passing = Passing::described};
  split.whole.a = {.offset = 1};
  split.whole.b.column_major = false;
  list.add(prefix + "bf16x8", split, Fill::four_bands);
}

GroupedCase like(GroupedCase test, DType type, std::optional<Precision> precision = {}) {
  test.whole.a_type = test.whole.b_type = test.whole.d_type = type;
  test.whole.choices.precision = precision;
  return test;
}

/// Groups with offsets or counts.
void add_shared(GroupedList& list, bool runs_kernels) {
  const auto add = [&](Split split, DType type, std::optional<Precision> precision, auto change) {
    GroupedCase test = like(planned(split, {37, 0, 70, 3}, 5, 36, 41), type, precision);
    test.whole = with_addends(test.whole);
    test = with_epilogue(test);
    test.typical_size = 28;
    change(test, test.whole);
    const std::string_view name = named_splits[static_cast<int>(split)].second;
    list.add(concat("grouped/floats/", name, '/', type, precision ? concat('_', *precision) : ""), test);
  };
  const auto as_it_is = [](GroupedCase&, GemmCase&) {};
  add(Split::rows, fp32, Precision::bf16x8, as_it_is);
  add(Split::k, fp32, {}, as_it_is);
  add(Split::rows, DType::planar_bf16, {}, [](GroupedCase&, GemmCase& whole) { whole.conjugate_a = true; });
  add(Split::columns, DType::planar_bf16, {}, [](GroupedCase&, GemmCase& whole) { whole.conjugate_b = true; });
  add(Split::masked, DType::planar_bf16, {}, [](GroupedCase& test, GemmCase&) { test.clears_masked_rows = true; });
  add(Split::rows, complex64, Precision::tf32, as_it_is);
  add(Split::columns, complex64, Precision::tf32, as_it_is);
  GroupedCase none = like(planned(Split::rows, {}, 9, 36, 41), complex64, Precision::tf32);
  none.whole.d.column_major = true;
  list.add("grouped/floats/rows/no_groups", none);
  if (runs_kernels)
    list.add("grouped/floats/masked/four_bands", like(planned(Split::masked, {37, 0, 3}, 5), fp32, Precision::bf16x8),
             Fill::four_bands);
}

}  // namespace

void add_float_groups(GroupedList& list, bool runs_kernels) {
  add_float_lists(list, runs_kernels);
  add_copied(list, runs_kernels);
  add_shared(list, runs_kernels);
}

void add_large_float_groups(GroupedList& list) {
  const std::string prefix = "large/grouped/floats/";
  const auto shared = [](Split split) { return planned(split, {162, 0, 577, 446, 0, 83}, 100, 520, 1030); };
  list.add(prefix + "rows/fp32", like(shared(Split::rows), fp32), Fill::normal);
  for (const auto& [type, precision] : {std::pair(fp32, Precision::tf32),
                                        {fp32, Precision::fp32},
                                        {complex64, Precision::bf16x8},
                                        {complex64, Precision::fp32}})
    list.add(concat(prefix, "rows/", type, '_', precision), like(shared(Split::rows), type, precision));
  list.add(prefix + "k/tf32", like(shared(Split::k), fp32, Precision::tf32));
  list.add(prefix + "rows/planar_fp16", like(shared(Split::rows), DType::planar_fp16));
  GroupedCase test = described(float_list(of_type(complex64, Precision::bf16x9)));
  test.listed = {{700, 515, 1027}, {3, 1024, 2100}, {1000, 130, 300}};
  list.add(prefix + "described/complex64_bf16x9", test);
}

void add_double_lists(GroupedList& list, bool is_emulated) {
  const std::string prefix = "grouped/list/fp64/";
  GemmCase whole = of_type(fp64);
  whole.choices.tile = {64, 64};
  add_float_list_operands(list, prefix, whole);
  GroupedCase test = float_list(whole);
  test.whole.alpha = 1e-200 / 3;  // Each group's factors are fp64 too.
  test.whole.beta = 1e-200 / 7;
  test.whole.bias = false;
  list.add(prefix + "factors_past_fp32", test, Fill::normal);
  test = float_list(of_type(fp64));
  test.listed = {{137, 70, 41}, {100, 9, 72}};
  test.whole.activation = Activation::silu;
  list.add(prefix + "planned_silu", test, Fill::normal);
  test.listed = {{700, 515, 1027}, {3, 2048, 4100}, {1000, 130, 300}};
  if (!is_emulated) list.add("large/" + prefix + "planned_silu", test, Fill::normal);
}

}  // namespace tilery
