// A narrow input beside one of 16 bits.
#include <array>

#include "core/format.h"
#include "core/text.h"
#include "plan/decoding_kernels.h"
#include "trial/case_list.h"

namespace tilery {
namespace {

using enum DType;

/// The weight as b, with fp32 results, so that few kernels serve.
GemmCase linear(const Format& format, std::int64_t m, std::int64_t n, std::int64_t k) {
  return {
      .m = m, .n = n, .k = k, .d_type = fp32, .b_format = format, .b_scales = {.global_scale = format.scale == ue4m3}};
}

GemmCase on_narrow_tile(GemmCase test) {
  test.choices.tile = TileShape{.m = 16, .n = 128};
  return test;
}

void add_variants(CaseList& list) {
  for (const Sm90Config& c : decoding_configs(Coverage::pairwise)) {
    const WeightForm& w = c.weight;
    GemmCase test{.m = c.tile_n + 5,
                  .n = 2 * c.tile_m + 70,
                  .k = 2 * w.step_k + 37,
                  .a_type = c.input,
                  .b_type = w.element,
                  .d_type = c.output,
                  .activation = c.activation,
                  .choices = {.tile = {{c.tile_n, c.tile_m}}, .sm_limit = 2, .schedule = Schedule::data_parallel}};
    if (w.blocks > 0) test.b_format = Format{w.element, w.scale == e4m3 ? ue4m3 : w.scale, {1, w.step_k / w.blocks}};
    test.b_scales.zeros = w.zeros;
    const std::string name = concat("mixed/variant/", sm90_gemm_source(c).name.substr(std::size("tilery")));
    list.add(name, aligned(test));

    test.m = 3;
    test.k = w.step_k + 5;
    test.alpha = 0.3;
    test.beta = 0.7;
    test.bias = true;
    test.b_scales.global_scale = w.blocks > 0;
    test.choices.cluster = {1, 2};
    list.add_normal(name + "_epilogue", test);
  }
}

void add_formats(CaseList& list) {
  for (const auto& [name, format] : format_presets()) {
    list.add_both(concat("mixed/format/", name), aligned(on_narrow_tile(linear(format, 7, 150, 400))));
    GemmCase first{.m = 150, .n = 7, .k = 135, .d_type = fp32, .choices = {.tile = {{128, 16}}}, .a_format = format};
    list.add(concat("mixed/format/", name, "_as_a"), first);
  }
  // Blocks that are no power of two, longer than a step, or several rows high; and the other elements.
  for (const Format& format : std::to_array<Format>({{int4, fp16, {1, 384}},
                                                     {int4, fp16, {1, whole_axis}},
                                                     {e2m1, ue4m3, {1, 48}},
                                                     {e2m1, ue4m3, {16, 16}},
                                                     {e3m2, ue8m0, {3, 96}},
                                                     {uint8, fp32, {1, 256}}}))
    list.add(concat("mixed/format/", format.element, '_', format.block), on_narrow_tile(linear(format, 7, 70, 900)));
}

void add_operands(CaseList& list) {
  const auto add = [&](std::string_view name, auto change) {
    GemmCase test = on_narrow_tile(linear(formats::int4, 19, 131, 263));
    test.b_scales.zeros = true;
    change(test);
    list.add(concat("mixed/operands/", name), test);
  };
  add("k_0", [](GemmCase& test) { test.k = 0; });
  add("one_of_each", [](GemmCase& test) { test.m = test.n = test.k = 1; });
  add("codes_by_columns", [](GemmCase& test) { test.b.column_major = false; });
  add("codes_reversed", [](GemmCase& test) { test.b.step = -2; });
  add("codes_off_by_one", [](GemmCase& test) { test.b.offset = 1; });
  add("scales_by_columns", [](GemmCase& test) { test.b_scales.storage.column_major = true; });
  add("values_by_columns", [](GemmCase& test) { test.a = {.column_major = true, .line_alignment = tma_alignment}; });
  add("result_by_columns", [](GemmCase& test) { test.d.column_major = true; });
  add("one_weight_for_a_batch", [](GemmCase& test) { test.a_batch = {2, 3}; });
  add("a_batch_of_weights", [](GemmCase& test) { test.b_batch = {3}; });
  add("crossed_batches", [](GemmCase& test) { test.a_batch = {2, 1}, test.b_batch = {2}; });
  add("shared_scales", [](GemmCase& test) { test.b_batch = {2}, test.b_scales.broadcast = true; });
  add("by_plan", [](GemmCase& test) { test.entry = Entry::plan; });
}

void add_schedules(CaseList& list) {
  for (const TileShape tile : {TileShape{.m = 16, .n = 128}, TileShape{.m = 128, .n = 256}}) {
    const auto add = [&](const std::string& name, GemmChoices choices) {
      GemmCase test = aligned(linear(formats::nvfp4, tile.m + 3, tile.n + 9, 1100));
      test.bias = true;
      test.choices = std::move(choices);
      test.choices.tile = tile;
      list.add(concat("mixed/schedule/", tile.m, 'x', tile.n, '_', name), test);
    };
    for (const Reduction reduction :
         {Reduction::ordered, Reduction::unordered, Reduction::separate, Reduction::cluster}) {
      add(concat("split_k_", reduction), {.splits = 2, .reduction = reduction});
      if (reduction != Reduction::cluster)
        add(concat("stream_k_", reduction), {.sm_limit = 3, .schedule = Schedule::stream_k, .reduction = reduction});
    }
    add("stream_k_in_clusters", {.cluster = {{1, 2}}, .sm_limit = 6, .schedule = Schedule::stream_k});
    add("two_stages", {.stages = 2, .schedule = Schedule::data_parallel});
  }
}

}  // namespace

void add_mixed_cases(CaseList& list, bool runs_kernels) {
  add_formats(list);
  add_operands(list);
  if (!runs_kernels) return;
  add_variants(list);
  add_schedules(list);
}

void add_large_mixed_cases(CaseList& list) {
  constexpr Format in_64s{int4, DType::fp16, {1, 64}};
  list.add_both("large/mixed/int4_16x2560x8192", linear(formats::int4, 16, 2560, 8192));
  list.add_both("large/mixed/int4_k_10944", linear(in_64s, 33, 2048, 10944));
  list.add_both("large/mixed/int4_k_7392", linear(in_64s, 1, 8192, 7392));
  list.add_both("large/mixed/mxfp4_k_2880", linear(formats::mxfp4, 64, 5760, 2880));
  list.add_both("large/mixed/nvfp4_2048x4096x4096", linear(formats::nvfp4, 2048, 4096, 4096));
}

}  // namespace tilery
