// The selftest's grouped GEMMs. Each tile, pair of types, pair of layouts and activation is one compile, so all that
// the emulator runs share a few.
#include <algorithm>
#include <iterator>
#include <utility>

#include "core/format.h"
#include "core/text.h"
#include "trial/blackwell_grouped_cases.h"
#include "trial/float_cases.h"
#include "trial/float_group_cases.h"
#include "trial/grouped_case_list.h"
#include "trial/portable_cases.h"

namespace tilery {
namespace {

GroupedCase on_one_tile(GroupedCase test) {
  test.whole.choices.tile = TileShape{.m = 128, .n = 128};
  return test;
}

template <class... Rest>
GroupedCase small(Split split, Sizes sizes, Rest... rest) {
  return on_one_tile(planned(split, std::move(sizes), rest...));
}

void add_sizes(GroupedList& list, Split split, const std::string& prefix) {
  list.add_both(prefix + "ragged", small(split, {37, 0, 130, 1, 64}, 9, 136));
  list.add(prefix + "whole_tiles", small(split, {128, 256}));
  list.add(prefix + "one_group", small(split, {70}));
  list.add(prefix + "tiny", small(split, {0, 1, 7, 8}));
  list.add(prefix + "empty_first_and_last", small(split, {0, 0, 20, 0}));
  list.add(prefix + "all_empty", small(split, {0, 0, 0}, 40));
  list.add(prefix + "all_empty_with_epilogue", with_epilogue(small(split, {0, 0, 0}, 40)));
  list.add(prefix + "empty_axis", small(split, {0, 0}));
  list.add(prefix + "no_groups", small(split, {}, 40));
  list.add(prefix + "past_the_last_group", small(split, {16, 32, 0, 64}, 144));
  list.add(prefix + "empty_experts", small(split, {162, 0, 2577, 446, 0, 83}, 0, 8, 16));
  list.add(prefix + "nothing_across", small(split, {5, 9}, 0, 0));
  list.add(prefix + "no_depth", with_epilogue(small(split, {5, 9}, 3, 72, 0)));
  // Most are empty, as the emulator takes as long for a tile of one row as for a full one.
  Sizes many(4096);
  for (std::size_t group = 0; group < many.size(); group += 273) many[group] = 1 + static_cast<int>(group % 3);
  if (split == Split::k) return;
  list.add(prefix + "4096_groups", small(split, many, 1, 8, 8));
  std::fill_n(many.begin(), 4000, 0);
  list.add(prefix + "4096_groups_cut_k", small(split, many, 1, 8, 2100));
}

void add_operands(GroupedList& list, Split split, const std::string& prefix) {
  const auto add = [&](const char* name, auto change) {
    GroupedCase test = small(split, {37, 0, 70, 3}, 5);
    change(test, test.whole);
    list.add(prefix + name, test);
  };
  list.add_both(prefix + "epilogue", with_epilogue(small(split, {37, 5, 0, 70, 3}, 5)));
  add("one_bias", [](GroupedCase&, GemmCase& whole) { whole.bias = true, whole.bias_type = fp32; });
  add("c_is_a_row", [](GroupedCase&, GemmCase& whole) { whole.beta = 2, whole.c_form = CForm::row; });
  add("beta_0", [](GroupedCase&, GemmCase& whole) { whole.beta = 0; });
  add("in_place", [](GroupedCase& test, GemmCase& whole) { test = with_epilogue(test), whole.c_form = CForm::output; });
  add("strided_vectors", [](GroupedCase& test, GemmCase& whole) {
    test = with_epilogue(test);
    test.vectors.step = -3;
    whole.bias_storage = {.column_major = true};
  });
  add("repacked", [](GroupedCase&, GemmCase& whole) { whole.a.offset = whole.b.offset = 1; });
  add("result_off_by_one", [](GroupedCase&, GemmCase& whole) { whole.d = {.offset = 1, .line_padding = 3}; });
  add("result_by_columns", [](GroupedCase&, GemmCase& whole) { whole.d.column_major = true; });
  add("groups_reversed",
      [](GroupedCase&, GemmCase& whole) { whole.a.batch_step = whole.b.batch_step = whole.d.batch_step = -1; });
  add("given_workspace", [](GroupedCase&, GemmCase& whole) { whole.entry = Entry::plan; });
}

void add_schedules(GroupedList& list, Split split, const std::string& prefix) {
  const auto add = [&](const char* name, const GemmChoices& choices) {
    GroupedCase test = planned(split, {140, 0, 3, 40}, 5, 136, 24);
    test.whole.choices = choices;
    list.add(prefix + name, on_one_tile(test));
  };
  add("one_sm", {.sm_limit = 1});
  add("cluster_2x1", {.cluster = {{2, 1}}});
  add("cluster_1x2", {.cluster = {{1, 2}}});
  add("along_m", {.raster = Raster::along_m, .swizzle = 2});
  add("batch_invariant", {.batch_invariant = true});
  GroupedCase few =
      with_epilogue(split == Split::k ? small(split, {2100, 30}, 3, 24, 24) : small(split, {9, 0}, 3, 24, 2100));
  few.whole.entry = Entry::plan;
  list.add_both(prefix + "few_tiles_cut_k", few);
}

/// The CPU refuses these, and a GPU clamps them.
void add_bad_sizes(GroupedList& list, Split split, const std::string& prefix) {
  const auto add = [&](const char* name, Sizes sizes) {
    GroupedCase test = small(split, {}, 100);
    test.sizes = std::move(sizes);
    list.add(prefix + name, test);
  };
  add("decreasing", {60, 20, 70, 0});
  add("negative", {-5, INT32_MIN, 30});
  add("past_the_end", {40, 101, INT32_MAX, 50});
}

void add_types(GroupedList& list) {
  for (const auto& [split, name] : named_splits) {
    const auto add = [&](std::string_view type, const GroupedCase& test) {
      list.add_both(concat("grouped/", name, '/', type), test);
    };
    // No group begins at the edge of a block of scales.
    const GroupedCase base = small(split, {37, 0, 130, 5}, 9, 144, 272);
    add("fp8_blocks", with_formats(base, formats::fp8_1x128, formats::fp8_128x128));
    if (split == Split::k) continue;
    add("fp8_rows", with_epilogue(with_formats(base, formats::fp8_row, formats::fp8_row)));
    add("fp8", with_formats(base, formats::fp8, formats::fp8));
    GroupedCase other = base;
    other.whole.a_type = other.whole.b_type = DType::int8;
    other.whole.d_type = DType::int32;
    list.add(concat("grouped/", name, "/int8"), other);
    other.whole.a_type = other.whole.b_type = fp16;
    other.whole.d_type = fp32;
    other.whole.b.column_major = false;
    add("fp16_gelu", with_activation(other, Activation::gelu));
    if (split == Split::columns) continue;
    GroupedCase decoded = with_formats(base, {}, formats::mxfp4);
    add("mxfp4", decoded);
    decoded.whole.b_scales.prepared = true;
    add("mxfp4_prepared", with_epilogue(decoded));
    add("fp8_by_int4", with_formats(base, formats::fp8_row, formats::int4));
    add("swiglu", with_activation(base, Activation::swiglu));
    add("clamped_swiglu", with_activation(base, Activation::clamped_swiglu));
  }
  list.add("grouped/k/swiglu", with_activation(small(Split::k, {37, 0, 70}, 9), Activation::swiglu), Fill::normal);
  list.add("grouped/k/swiglu_of_9", with_activation(small(Split::k, {37, 0, 70}, 9, 72, 18), Activation::swiglu),
           Fill::normal);
  GroupedCase k_major = small(Split::k, {37, 0, 130, 5}, 9);
  k_major.whole.a.column_major = false;
  k_major.whole.b.column_major = true;
  list.add_both("grouped/k/k_major", k_major);
}

void add_planned_tiles(GroupedList& list) {
  for (const int typical : {2, 24, 1000}) {
    GroupedCase test = with_epilogue(planned(Split::rows, {3, 0, 70, 33, 1}, 9, 264));
    test.typical_size = typical;
    list.add_both(concat("grouped/rows/typical_", typical), test);
  }
  // Two rows of tiles share B if the second is more than half full. Any other row shares A.
  list.add("grouped/rows/pairs_turn", with_epilogue(planned(Split::rows, {192, 193, 300}, 9, 264, 72)));
  GroupedCase by_rows = planned(Split::rows, {192, 193}, 9, 392, 72);
  by_rows.whole.b.column_major = false;
  list.add("grouped/rows/pairs_turn_with_dense_n", by_rows);
  list.add("grouped/rows/pairs_turn_and_cut_k", planned(Split::rows, {200}, 0, 264, 520));
}

void add_masked(GroupedList& list) {
  GroupedCase test = small(Split::masked, {0, 130, 7, 8}, 20);
  test.clears_masked_rows = true;
  list.add("grouped/masked/new_result", test);
  test = small(Split::masked, {70, 70});
  test.has_counts = false;
  list.add("grouped/masked/no_counts", test);
}

GroupedCase ragged_list() {
  return on_one_tile({.whole = aligned({}),
                      .listed = {{37, 72, 80}, {0, 16, 16}, {130, 9, 200}, {5, 0, 16}, {1, 136, 1}, {20, 24, 0}}});
}

void add_lists(GroupedList& list) {
  const GroupedCase base = ragged_list();
  const auto add = [&](std::string_view name, auto change) {
    GroupedCase test = base;
    change(test, test.whole);
    list.add(concat("grouped/list/", name), test);
  };
  list.add_both("grouped/list/ragged", base);
  list.add_both("grouped/list/epilogue", with_epilogue(base));
  list.add_both("grouped/list/fp8_blocks", with_formats(base, formats::fp8_1x128, formats::fp8_128x128));
  list.add_both("grouped/list/mxfp4", with_formats(base, {}, formats::mxfp4));
  list.add_both("grouped/list/fp8_by_int4", with_formats(base, formats::fp8_row, formats::int4));
  add("in_place", [](GroupedCase&, GemmCase& whole) { whole.beta = 1, whole.c_form = CForm::output; });
  add("repacked",
      [](GroupedCase&, GemmCase& whole) { whole.a = {.offset = 1}, whole.b.line_alignment = 1, whole.d = {}; });
  add("one_sm", [](GroupedCase&, GemmCase& whole) { whole.choices.sm_limit = 1, whole.entry = Entry::plan; });
  add("all_empty", [](GroupedCase& test, GemmCase&) { test.listed = {{0, 8, 8}, {8, 0, 8}}; });
  add("few_tiles_cut_k", [](GroupedCase& test, GemmCase&) { test.listed = {{9, 24, 2100}, {3, 8, 16}}; });
  add("40_groups", [](GroupedCase& test, GemmCase&) {
    for (int group = 6; group < 40; ++group) test.listed.push_back({1 + group % 5, 8 + group % 7, 8 + group});
  });
}

/// These take the kernels of the lists.
void add_described(GroupedList& list, bool runs_kernels) {
  const GroupedCase base = described(ragged_list());
  const auto add = [&](std::string_view name, GroupedCase test, auto change) {
    change(test, test.whole);
    list.add(concat("grouped/described/", name), test);
  };
  const GroupedCase scaled = with_formats(base, formats::fp8_1x128, formats::fp8_128x128);
  list.add_both("grouped/described/ragged", base);
  list.add_both("grouped/described/epilogue", with_epilogue(base));
  list.add_both("grouped/described/fp8_blocks", scaled);
  add("global_scales", scaled,
      [](GroupedCase&, GemmCase& whole) { whole.a_scales.global_scale = whole.b_scales.global_scale = true; });
  add("other_addend_types", with_epilogue(base),
      [](GroupedCase&, GemmCase& whole) { whole.c_type = fp32, whole.bias_type = fp16; });
  add("in_place", base, [](GroupedCase&, GemmCase& whole) { whole.beta = 1, whole.c_form = CForm::output; });
  add("d_by_columns", base, [](GroupedCase&, GemmCase& whole) { whole.d.column_major = true; });
  add("d_misaligned", base, [](GroupedCase&, GemmCase& whole) { whole.d = {.offset = 1}; });
  add("one_sm", base, [](GroupedCase&, GemmCase& whole) { whole.choices.sm_limit = 1, whole.entry = Entry::plan; });
  add("all_empty", base, [](GroupedCase& test, GemmCase&) { test.listed = {{0, 8, 8}, {8, 0, 8}}; });
  add("few_tiles_cut_k", base, [](GroupedCase& test, GemmCase&) { test.listed = {{9, 24, 2100}, {3, 8, 16}}; });
  for (const Precision precision : {Precision::tf32, Precision::fp32}) {
    GroupedCase test = described(float_list(of_type(fp32, precision)));
    test.typical_size = 26;  // Their mean.
    list.add(concat("grouped/described/", precision), test);
  }
  if (runs_kernels) return list.add("grouped/described/bad_groups", described_badly(base));
  // The GPUs that take these have cases of their own.
  list.add("grouped/described/nvfp4", described(with_formats(base, formats::nvfp4, formats::nvfp4)));
  add("mxfp8_interleaved", described(with_formats(base, formats::mxfp8, formats::mxfp8)),
      [](GroupedCase&, GemmCase& whole) { whole.a_scales.layout = whole.b_scales.layout = ScaleLayout::interleaved; });
}

/// These fill a GPU, or take a kernel each.
void add_large_cases(GroupedList& list) {
  for (const auto& [split, name] : named_splits) {
    const std::string prefix = concat("large/grouped/", name, '/');
    list.add_both(prefix + "empty_experts", planned(split, {162, 0, 2577, 446, 0, 83}, 100, 1024, 2048));
    list.add(prefix + "4096_groups", with_epilogue(planned(split, random_sizes(4096, 40, 1), 7, 64, 128)));
    for (const int most : {3, 24, 150, 600}) {
      const GroupedCase base = planned(split, random_sizes(32, most, most), 7, most < 600 ? 768 : 512, 1024);
      const auto add = [&](std::string_view type, const GroupedCase& test) {
        list.add(concat(prefix, type, "_up_to_", most), test, Fill::normal);
      };
      add("bf16", with_epilogue(base));
      add("fp8_blocks", with_formats(base, formats::fp8_1x128, formats::fp8_128x128));
      if (split == Split::k || split == Split::columns) continue;
      add("swiglu", with_activation(base, Activation::swiglu));
      add("int8_rows", with_formats(base, formats::int8_row, formats::int8_row));
      add("fp8_by_int4", with_formats(base, formats::fp8_row, formats::int4));
      for (const Format& format : {formats::mxfp4, formats::nvfp4, formats::int4, formats::fp8_128x128})
        add(concat("bf16_by_", format), with_formats(base, {}, format));
    }
  }
  GroupedCase listed{.whole = aligned({})};
  for (const std::int32_t size : random_sizes(600, 400, 2))
    listed.listed.push_back({size, 520 - size, 8 + size * 7 % 900});
  list.add_both("large/grouped/list/600_groups", with_epilogue(listed));
  const auto add_floats = [&](std::string_view name, const GemmCase& whole) {
    GroupedCase test = float_list(whole);
    test.listed = {listed.listed.begin(), listed.listed.begin() + 100};
    list.add(concat("large/grouped/list/", name), test);
    test.listed = {{700, 515, 1027}, {3, 2048, 4100}, {1000, 130, 300}};
    list.add(concat("large/grouped/list/", name, "_normal"), test, Fill::normal);
  };
  add_large_float_groups(list);
  for (const DType type : {fp32, complex64}) {
    for (const Precision precision : all_precisions) add_floats(concat(type, '_', precision), of_type(type, precision));
  }
  for (const DType type : {fp32, complex64, DType::planar_bf16, DType::planar_fp16})
    add_floats(concat(type), of_type(type));
  listed = described(listed);
  list.add_both("large/grouped/described/600_groups", with_epilogue(listed));
  listed.listed.resize(20);
  list.add("large/grouped/described/int8_rows", with_formats(listed, formats::int8_row, formats::int8_row));
  listed.typical_size = 2;
  list.add("large/grouped/described/typical_m", with_epilogue(listed));
  listed.typical_size.reset();
  listed.whole.a.column_major = true;
  listed.whole.b.column_major = false;
  list.add("large/grouped/described/k_not_dense", listed);
  list.add("large/grouped/list/swiglu",
           with_activation({.listed = {{300, 1024, 512}, {7, 2, 4100}, {1000, 130, 64}}}, Activation::swiglu),
           Fill::normal);
}

}  // namespace

std::vector<GroupedCase> grouped_cases(Device device) {
  const auto [runs_kernels, is_emulated] = venue_of(device);
  GroupedList list;
  for (const auto& [split, name] : named_splits) {
    const std::string prefix = concat("grouped/", name, '/');
    add_sizes(list, split, prefix);
    add_operands(list, split, prefix);
    if (!runs_kernels) continue;
    add_schedules(list, split, prefix);
    add_bad_sizes(list, split, prefix);
  }
  add_types(list);
  add_planned_tiles(list);
  add_masked(list);
  add_lists(list);
  add_float_groups(list, runs_kernels);
  add_described(list, runs_kernels);
  if (runs_kernels && !is_emulated) add_large_cases(list);
  if (runs_kernels) {
    const GpuDescription gpu = selftest_gpu(device);
    std::vector<GroupedCase> of_tcgen05 = blackwell_grouped_cases(gpu, list.cases);
    list.cases = cases_for(gpu, std::move(list.cases));
    // These are for the portable kernel. Hopper's own has large cases, and would take three more kernels to compile.
    std::erase_if(list.cases, [](const GroupedCase& test) {
      return test.whole.name.starts_with("grouped/") && test.whole.name.find("fp8_by_int4") != std::string::npos;
    });
    std::ranges::move(of_tcgen05, std::back_inserter(list.cases));
    add_double_lists(list, is_emulated);
  } else {
    for (GroupedCase& test : list.cases) test.whole.choices = {};
  }
  return std::move(list.cases);
}

}  // namespace tilery
