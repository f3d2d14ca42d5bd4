// GEMMs of fp64 inputs, for where kernels run. `portable_kernel_cases` has each tile's stages and schedules.
#include "core/text.h"
#include "trial/float_cases.h"

namespace tilery {
namespace {

GemmCase doubles(std::int64_t m, std::int64_t n, std::int64_t k) { return sized(of_type(fp64), m, n, k); }

GemmCase on_tile(GemmCase test, TileShape tile = {64, 64}) {
  test.choices.tile = tile;
  test.choices.swap_operands = false;
  return test;
}

/// fp32 would lose most bits of these factors.
GemmCase with_long_factors(GemmCase test) {
  test = with_addends(test);
  test.alpha = 0.1;
  test.beta = -1 / 3.0;
  return test;
}

void add_epilogues(CaseList& list) {
  const GemmCase base = with_long_factors(on_tile(doubles(70, 67, 75)));
  const auto add = [&](std::string_view name, auto change) {
    GemmCase test = base;
    change(test);
    list.add_normal(concat("fp64/epilogue/", name), test);
  };
  for (const Activation activation : {Activation::none, Activation::relu, Activation::gelu, Activation::silu})
    add(concat(activation), [&](GemmCase& test) { test.alpha = 0.3, test.activation = activation; });
  add("factors_past_fp32", [](GemmCase& test) { test.alpha = 1e-200, test.beta = 3e-200, test.bias = false; });
  add("c_by_columns", [](GemmCase& test) { test.c.column_major = true, test.bias_storage.step = -2; });
  add("c_is_a_row", [](GemmCase& test) { test.c_form = CForm::row; });
  add("c_is_a_column", [](GemmCase& test) { test.c_form = CForm::column; });
  add("strided_result", [](GemmCase& test) { test.d = {.offset = 1, .step = 3, .line_step = -1}; });
  add("swapped", [](GemmCase& test) { test = swapped(test); });
  add("in_a_second_launch", [](GemmCase& test) {
    test.activation = Activation::gelu;
    test.choices.splits = 4;
    test.choices.reduction = Reduction::separate;
  });
  add("swapped_in_a_second_launch", [](GemmCase& test) {
    test = swapped(test);
    test.a_batch = test.b_batch = {2};
    test.choices.splits = 2;
    test.choices.reduction = Reduction::separate;
  });
}

}  // namespace

void add_double_cases(CaseList& list) {
  add_float_operands(list, "fp64/", on_tile(of_type(fp64)));
  add_epilogues(list);
  list.add_both("fp64/planned/square", doubles(70, 67, 150));
  list.add_both("fp64/planned/few_rows", with_addends(doubles(3, 200, 150)));
  list.add_both("fp64/planned/long_k", doubles(9, 12, 3000));
}

void add_large_double_cases(CaseList& list) {
  list.add_both("large/fp64/2048x2048x2048", doubles(2048, 2048, 2048));
  list.add_normal("large/fp64/long_k", doubles(128, 128, 65536));
  list.add_normal("large/fp64/8_rows", doubles(8, 4096, 4096));
  GemmCase test = with_long_factors(doubles(2049, 4095, 515));
  test.a = {.column_major = true};
  test.b = test.c = test.d = {};
  test.activation = Activation::gelu;
  list.add_normal("large/fp64/nt_epilogue", test);
  test = doubles(3, 5, 7);
  test.a_batch = test.b_batch = {70000};
  list.add("large/fp64/70000_batches", test);
}

}  // namespace tilery
