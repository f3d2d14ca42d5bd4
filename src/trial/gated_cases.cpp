// Dense GEMMs whose activation makes one column from two.
#include "core/format.h"
#include "core/text.h"
#include "trial/case_list.h"

namespace tilery {
namespace {

constexpr Activation gated[] = {Activation::swiglu, Activation::clamped_swiglu};

/// Alpha brings the product to where some of it is clamped, and most is not.
GemmCase layer(Activation activation, std::int64_t m, std::int64_t width, std::int64_t k) {
  return aligned(
      {.m = m, .n = 2 * width, .k = k, .alpha = k > 1000 ? 0.0625 : 0.25, .bias = true, .activation = activation});
}

GemmCase on_one_kernel(GemmCase test) {
  test.choices.tile = TileShape{.m = 128, .n = 128};
  test.choices.schedule = Schedule::data_parallel;
  test.choices.loader = Loader::tma;
  test.choices.swap_operands = test.b_format && !test.a_format;
  return test;
}

void add_operands(CaseList& list, Activation activation) {
  const auto add = [&](std::string_view name, auto change) {
    GemmCase test = on_one_kernel(layer(activation, 70, 72, 136));
    change(test);
    list.add_normal(concat("gated/", activation, '/', name), test);
  };
  add("bf16", [](GemmCase& test) { test.m = 150; });
  add("no_bias", [](GemmCase& test) { test.bias = false; });
  add("one_pair", [](GemmCase& test) { test.n = 2; });
  add("odd_width", [](GemmCase& test) { test.n = 2 * 67, test.d.line_alignment = 1; });
  add("k_0", [](GemmCase& test) { test.k = 0; });
  add("m_0", [](GemmCase& test) { test.m = 0; });
  add("far_from_0", [](GemmCase& test) { test.alpha = 16; });
  add("repacked", [](GemmCase& test) { test.a.offset = test.b.offset = 1; });
  add("result_by_columns", [](GemmCase& test) { test.d.column_major = true; });
  add("strided_fp32_bias", [](GemmCase& test) { test.bias_type = fp32, test.bias_storage.step = -2; });
  add("one_weight_for_a_batch", [](GemmCase& test) { test.a_batch = {2}; });
  add("a_batch_of_weights", [](GemmCase& test) { test.b_batch = {2}; });
  add("by_plan", [](GemmCase& test) { test.entry = Entry::plan; });
  add("cluster_2x1", [](GemmCase& test) { test.m = 150, test.choices.cluster = {2, 1}; });
  add("split_k", [](GemmCase& test) {
    test.k = 520;
    test.choices.schedule = Schedule::split_k;
    test.choices.splits = 2;
    test.choices.reduction = Reduction::ordered;
  });
}

GemmCase with_formats(GemmCase test, std::optional<Format> a, Format b) {
  test.a_format = a;
  test.b_format = b;
  test.b_scales.global_scale = b.scale == DType::ue4m3;
  return test;
}

}  // namespace

void add_gated_cases(CaseList& list) {
  using enum Activation;
  for (const Activation activation : gated) add_operands(list, activation);
  const auto add = [&](std::string_view name, const GemmCase& test) {
    list.add_normal(concat("gated/", test.activation, '/', name), on_one_kernel(test));
  };
  // The up projection begins within a block of scales.
  add("fp8_blocks", with_formats(layer(swiglu, 40, 200, 272), formats::fp8_1x128, formats::fp8_128x128));
  add("fp8_rows", with_formats(layer(clamped_swiglu, 40, 75, 144), formats::fp8_row, formats::fp8_row));
  add("mxfp4", with_formats(layer(swiglu, 20, 192, 160), {}, formats::mxfp4));
  GemmCase prepared = with_formats(layer(clamped_swiglu, 20, 75, 160), {}, formats::mxfp4);
  prepared.b_scales.prepared = true;
  add("mxfp4", prepared);
}

void add_large_gated_cases(CaseList& list) {
  for (const Activation activation : gated) {
    for (const std::int64_t m : {3, 100, 2000}) {
      const auto add = [&](std::string_view name, const GemmCase& test) {
        list.add_normal(concat("large/gated/", activation, '/', name, '_', m), test);
      };
      GemmCase test = layer(activation, m, 1472, 4096);
      add("bf16", test);
      add("fp8_blocks", with_formats(test, formats::fp8_1x128, formats::fp8_128x128));
      add("int8_rows", with_formats(test, formats::int8_row, formats::int8_row));
      for (const Format& format : {formats::int4, formats::nvfp4}) add(concat(format), with_formats(test, {}, format));
      test.a_type = test.b_type = fp16;
      test.d_type = fp32;
      test.b.column_major = false;
      add("fp16_by_rows", test);
    }
  }
}

}  // namespace tilery
