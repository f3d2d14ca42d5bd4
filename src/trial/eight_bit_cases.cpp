#include <algorithm>
#include <array>
#include <string_view>

#include "core/format.h"
#include "core/text.h"
#include "plan/catalogue.h"
#include "trial/case_list.h"

namespace tilery {
namespace {

using enum DType;

constexpr int tile_k = 128;
constexpr BlockShape per_tensor{};
constexpr BlockShape per_row{1, whole_axis};
constexpr BlockShape per_128{1, 128};
constexpr BlockShape per_square{128, 128};

/// Types and scales of the inputs, and the type of the result.
struct Recipe {
  std::string_view group;
  std::string_view name;
  DType element;
  std::optional<BlockShape> a_block;
  std::optional<BlockShape> b_block;
  DType output = bf16;
};

constexpr Recipe plain{"fp8", "plain", e4m3};
constexpr Recipe tensors{"fp8", "tensor", e4m3, per_tensor, per_tensor};
constexpr Recipe rows{"fp8", "row", e4m3, per_row, per_row};
constexpr Recipe squares{"fp8", "128x128", e4m3, per_128, per_square};
constexpr Recipe strips{"fp8", "1x128", e4m3, per_128, per_128};
constexpr Recipe raw_int8{"int8", "raw", int8, std::nullopt, std::nullopt, int32};
constexpr Recipe int8_rows{"int8", "row", int8, per_row, per_row};
constexpr Recipe int8_squares{"int8", "128x128", int8, per_128, per_square};

struct Shape {
  std::string_view kernel;
  TileShape tile;
  bool swapped = false;
};

constexpr Shape pingpong{"sm90_pingpong", {64, 128}};
constexpr Shape cooperative{"sm90_cooperative", {128, 128}};
constexpr Shape narrow{"sm90_single", {16, 64}, true};

std::optional<Format> format_of(DType element, const std::optional<BlockShape>& block) {
  return block ? std::optional(Format{element, fp32, *block}) : std::nullopt;
}

/// With aligned lines, and whole tiles for two CTAs to share.
GemmCase sized(const Recipe& recipe, const Shape& shape, int m, int n, int k) {
  GemmCase test{.m = m,
                .n = n,
                .k = k,
                .a_type = recipe.element,
                .b_type = recipe.element,
                .d_type = recipe.output,
                .choices = {.kernel = std::string(shape.kernel),
                            .tile = shape.tile,
                            .cluster = ClusterShape{},
                            .sm_limit = 2,
                            .schedule = Schedule::data_parallel,
                            .swap_operands = shape.swapped},
                .a_format = format_of(recipe.element, recipe.a_block),
                .b_format = format_of(recipe.element, recipe.b_block)};
  for (Storage* storage : {&test.a, &test.b, &test.c, &test.d}) storage->line_alignment = 2 * tma_alignment;
  return test;
}

/// So many tiles, the last of each side ragged.
GemmCase tiled(const Recipe& recipe, const Shape& shape, int tiles_m, int tiles_n, int k) {
  const auto ragged = [](int tiles, int side) { return tiles * side - side * 5 / 8 - 1; };
  return sized(recipe, shape, ragged(tiles_m, shape.tile.m), ragged(tiles_n, shape.tile.n), k);
}

/// One that would show if it ran twice, or before the scales. An int32 result can have none.
GemmCase with_epilogue(GemmCase test) {
  if (test.d_type == int32) return test;
  test.alpha = 0.5;
  test.beta = -2;
  test.bias = true;
  return test;
}

template <class... Parts>
std::string name_of(const Recipe& recipe, std::string_view topic, const Parts&... parts) {
  return concat(recipe.group, '/', topic, '/', recipe.name, '_', parts...);
}

std::string name_of(const Shape& shape) { return concat(shape.kernel, '_', shape.tile); }

std::string name_of(const std::optional<BlockShape>& block) { return block ? concat(*block) : "plain"; }

void add_variants(CaseList& list) {
  for (const GemmVariant& variant : gemm_variants(Coverage::pairwise)) {
    if (size_bytes(variant.input) != 1 && size_bytes(variant.output) != 1) continue;
    const Recipe recipe{variant.input == int8 ? "int8" : "fp8", "", variant.input, variant.a_block, {}, variant.output};
    const auto as_variant = [&](int tiles_m, int tiles_n, int k) {
      GemmCase test = tiled(recipe, {variant.kernel, variant.tile}, tiles_m, tiles_n, k);
      test.b_type = variant.b_input;
      test.b_format = format_of(variant.b_input, variant.b_block);
      test.d_format = format_of(variant.output, variant.d_block);
      test.a.column_major = !variant.a_k_major;
      test.b.column_major = variant.b_k_major;
      test.activation = variant.activation;
      test.choices.loader = variant.loader;
      test.choices.fast_accumulate = variant.fast_accumulate;
      return test;
    };
    const std::string name =
        concat(recipe.group, "/variant/", variant.kernel, '_', variant.tile.m, 'x', variant.tile.n, '_', variant.input,
               '_', name_of(variant.a_block), '_', variant.b_input, '_', name_of(variant.b_block), '_', variant.output,
               '_', name_of(variant.d_block), '_', variant.activation, variant.fast_accumulate ? "_fast" : "");
    list.add(name, as_variant(2, 3, 2 * tile_k + 19));

    GemmCase test = with_epilogue(as_variant(1, 2, tile_k + 5));
    if (variant.loader == Loader::tma) test.choices.cluster = {2, 2};  // Half of its CTAs have no tile.
    test.choices.sm_limit = 4;
    list.add_normal(name + "_epilogue", test);
  }
}

void add_element_types(CaseList& list) {
  for (const DType of_a : {e4m3, e5m2}) {
    for (const DType of_b : {e4m3, e5m2}) {
      for (const Shape& shape : {cooperative, narrow}) {
        if (shape.swapped && of_a == of_b) continue;
        GemmCase test = tiled(squares, shape, 1, 2, tile_k + 40);
        test.a_format->element = of_a;
        test.b_format->element = of_b;
        list.add_both(name_of(squares, "types", of_a, '_', of_b, shape.swapped ? "_swapped" : ""), test);
      }
    }
  }
}

void add_scale_kinds(CaseList& list) {
  constexpr std::array<std::optional<BlockShape>, 5> kinds{std::nullopt, per_tensor, per_row, per_128, per_square};
  const auto add = [&](std::optional<BlockShape> of_a, std::optional<BlockShape> of_b, const Shape& shape, int k) {
    list.add(concat("fp8/scales/", name_of(of_a), "_by_", name_of(of_b), shape.swapped ? "_swapped" : ""),
             sized({.element = e4m3, .a_block = of_a, .b_block = of_b}, shape, shape.swapped ? 21 : 133, 141, k));
  };
  for (const auto& of_a : kinds) {
    for (const auto& of_b : kinds) add(of_a, of_b, cooperative, tile_k + 24);
  }
  constexpr std::array<std::array<BlockShape, 2>, 6> odd_blocks{{
      {{{64, 256}, {64, 256}}},
      {{{3, 128}, {3, 128}}},
      {{{1, 384}, {256, 256}}},
      {{{whole_axis, 128}, {100, 128}}},
      {{{5, whole_axis}, {7, whole_axis}}},
      {{{20, 128}, {whole_axis, 256}}},
  }};
  for (const auto& [of_a, of_b] : odd_blocks) {
    for (const Shape& shape : {cooperative, narrow}) add(of_a, of_b, shape, 4 * tile_k + 8);
  }
}

constexpr std::array<std::pair<std::string_view, Storage>, 6> scale_storages{{
    {"columns", {.column_major = true}},
    {"aligned_columns", {.column_major = true, .line_alignment = 4}},
    {"padded", {.offset = 1, .line_padding = 3}},
    {"strided", {.step = 3, .line_step = 2}},
    {"reversed", {.step = -1, .line_step = -1}},
    {"repeated", {.line_step = 0}},
}};

void add_scale_storage(CaseList& list, const Recipe& recipe) {
  constexpr std::array types{fp32, bf16, fp16, ue8m0};
  for (std::size_t turn = 0; turn < scale_storages.size(); ++turn) {
    const auto& [name, storage] = scale_storages[turn];
    GemmCase test = tiled(recipe, cooperative, 2, 2, 2 * tile_k + 8);
    test.a_scales = {.storage = storage, .global_scale = turn % 2 == 1};
    test.b_scales = {.storage = storage, .global_scale = turn % 3 == 1};
    test.a_format->scale = types[turn % types.size()];
    test.b_format->scale = types[(turn + 1) % types.size()];
    list.add(name_of(recipe, "scale_storage", name), test);
  }
  for (const DType type : types) {
    GemmCase test = tiled(recipe, narrow, 1, 3, tile_k + 8);
    test.a_format->scale = test.b_format->scale = type;
    test.a_scales.global_scale = test.b_scales.global_scale = type != fp32;
    list.add_normal(name_of(recipe, "scale_type", type), test);
  }
}

void add_shapes(CaseList& list, const Recipe& recipe) {
  constexpr std::array<std::array<int, 3>, 9> sizes{{{0, 72, 128},
                                                     {72, 0, 128},
                                                     {70, 136, 0},
                                                     {70, 136, 1},
                                                     {70, 136, 129},
                                                     {1, 1, 1},
                                                     {192, 576, 192},
                                                     {576, 72, 128},
                                                     {5, 192, 576}}};
  for (const auto& [m, n, k] : sizes)
    list.add(name_of(recipe, "shape", m, 'x', n, 'x', k), with_epilogue(sized(recipe, cooperative, m, n, k)));
}

/// These leave every choice to the planner.
void add_unplanned(CaseList& list, const Recipe& recipe) {
  for (const int m : {3, 200}) {
    GemmCase test = sized(recipe, cooperative, m, 264, m == 3 ? 2056 : 264);
    test.choices = {};
    list.add_normal(name_of(recipe, "planned", m), test);
  }
}

void add_batches(CaseList& list, const Recipe& recipe) {
  const auto add = [&](std::string_view name, const Dims& of_a, const Dims& of_b, int m, ScaleStorage scales = {}) {
    GemmCase test = with_epilogue(sized(recipe, pingpong, m, 136, tile_k + 8));
    test.a_batch = of_a;
    test.b_batch = of_b;
    test.a_scales = test.b_scales = scales;
    list.add(name_of(recipe, "batch", name), test);
  };
  add("strided", {3}, {3}, 40, {.storage = {.batch_padding = 3}});
  add("broadcast", {2, 1}, {2}, 40);
  add("shared_scales", {2}, {2}, 40, {.broadcast = true});
  add("permuted_scales", {2, 2}, {2, 2}, 9, {.storage = {.batch_step = -1, .inner_batch_axes = 1}});
  // A batch of a against one b can be one tall matrix only if its scales can too.
  add("one_b", {3}, {}, 40);
  add("one_b_scale_columns", {3}, {}, 40, {.storage = {.column_major = true}});
  add("one_b_shared_scales", {3}, {}, 40, {.broadcast = true});
}

void add_schedules(CaseList& list, const Recipe& recipe, const Shape& shape) {
  const auto cut = [&](int tiles_n, int k, Reduction reduction) {
    GemmCase test = with_epilogue(tiled(recipe, shape, 1, tiles_n, k));
    test.choices.schedule.reset();
    test.choices.sm_limit = reduction == Reduction::cluster ? std::nullopt : std::optional(5);
    test.choices.reduction = reduction;
    test.entry = Entry::plan;
    return test;
  };
  for (const Reduction reduction :
       {Reduction::ordered, Reduction::unordered, Reduction::separate, Reduction::cluster}) {
    GemmCase test = cut(2, 4 * tile_k + 8, reduction);
    test.choices.splits = 3;
    const std::string split = name_of(recipe, "split_k", name_of(shape), '_', reduction);
    reduction == Reduction::unordered ? list.add(split, test) : list.add_normal(split, test);
    if (reduction == Reduction::cluster) continue;
    test = cut(2, 6 * tile_k - 16, reduction);
    test.choices.schedule = Schedule::stream_k;
    list.add(name_of(recipe, "stream_k", name_of(shape), '_', reduction), test);
  }
}

/// Shares of several tiles. Some of those start in the middle of K, and of a block, and wrap round.
GemmCase with_long_shares(const Recipe& recipe, const Shape& shape) {
  GemmCase test = tiled(recipe, shape, 1, 7, 5 * tile_k);
  test.m = shape.tile.m * 5 / 8;  // Both warpgroups have rows.
  test.choices.schedule = Schedule::stream_k;
  test.choices.whole_waves = 0;
  test.choices.sm_limit = 3;
  return test;
}

void add_long_blocks(CaseList& list) {
  for (const bool in_fours : {false, true}) {
    const Recipe recipe{.element = e4m3, .a_block = {{1, 384}}, .b_block = {{128, in_fours ? 256 : 384}}};
    GemmCase test = with_long_shares(recipe, cooperative);
    if (in_fours) test.a_scales.storage = {.column_major = true, .line_alignment = 4};
    list.add(concat("fp8/stream_k/long_blocks", in_fours ? "_in_fours" : ""), test);
  }
}

/// With no other terms, a whole tile of three panels or more is scaled on its way out.
void add_late_scales(CaseList& list) {
  for (const int width : {192, 256}) {
    const Shape wide{cooperative.kernel, {128, width}};
    for (const Recipe& recipe : {tensors, rows}) {
      GemmCase test = with_long_shares(recipe, wide);
      test.d.column_major = (recipe.a_block == per_row) == (width == 192);
      list.add(name_of(recipe, "late_scales", name_of(wide)), test);
    }
  }
  GemmCase test = tiled(rows, cooperative, 2, 3, tile_k);
  test.d_type = fp32;
  list.add(name_of(rows, "late_scales", fp32), test);
}

void add_pipelines(CaseList& list, const Recipe& recipe, const Shape& shape) {
  // A tile's scales must not reach its neighbours, however few steps lie between them.
  for (const int steps : {1, 2, 3}) {
    GemmCase test = tiled(recipe, shape, 3, 2, steps * tile_k);
    test.choices.sm_limit = 1;
    if (steps != 2) test.choices.stages = steps == 1 ? 3 : 2;
    list.add(name_of(recipe, "k_steps", name_of(shape), '_', steps), test);
  }
  for (const ClusterShape cluster : {ClusterShape{2, 1}, ClusterShape{1, shape.swapped ? 2 : 4}}) {
    GemmCase test = tiled(recipe, shape, cluster.m + 1, cluster.n + 1, tile_k + 8);
    test.choices.cluster = cluster;
    test.choices.sm_limit = 4;
    list.add(name_of(recipe, "cluster", name_of(shape), '_', cluster), test);
  }
  for (const int steps : {2, 18}) {  // Fewer than the ring holds, and more.
    GemmCase test = tiled(recipe, shape, 1, steps == 2 ? 3 : 1, steps * tile_k);
    test.choices.constant_b = true;
    list.add(name_of(recipe, "constant_b", name_of(shape), '_', steps), test);
  }
}

void add_storage(CaseList& list, const Recipe& recipe, const Shape& shape) {
  const auto add = [&](std::string_view name, const Storage& a, const Storage& b, const Storage& d) {
    GemmCase test = with_epilogue(sized(recipe, shape, 75, 139, tile_k + 7));
    test.a = a;
    test.b = b;
    test.d = d;
    test.entry = Entry::plan;
    test.choices.constant_b = name == "nt";
    list.add(name_of(recipe, "storage", name_of(shape), '_', name), test);
  };
  constexpr Storage by_rows{.line_alignment = 16};
  constexpr Storage by_columns{.column_major = true, .line_alignment = 16};
  add("nn", by_columns, by_columns, by_columns);
  add("tt", by_rows, by_rows, by_rows);
  add("nt", {.column_major = true}, {}, {});
  add("odd_pointers", {.offset = 1}, {.column_major = true, .offset = 4, .line_alignment = 4}, {.offset = 1});
  add("steps", {.step = -2}, {.column_major = true, .line_step = -1, .line_alignment = 16}, {.step = 2});
}

void add_fast_accumulate(CaseList& list) {
  for (const Recipe& recipe : {plain, rows, squares, int8_rows}) {  // It changes nothing for the last two.
    GemmCase test = with_epilogue(tiled(recipe, cooperative, 1, 3, 5 * tile_k + 8));
    test.choices.fast_accumulate = true;
    list.add_both(name_of(recipe, "fast", "whole"), test);
    test.choices.schedule = Schedule::stream_k;
    list.add(name_of(recipe, "fast", "stream_k"), test);
  }
}

void add_long_sums(CaseList& list) {
  // Without promotion, some of these sums would outgrow the tensor core's 14 bits. A bf16 result would hide that.
  GemmCase test = sized(rows, narrow, 16, 64, 1 << 15);
  test.d_type = fp32;
  list.add("fp8/long_sum", test);
  test.k = 1 << 14;
  list.add_normal("fp8/long_sum_normal", test);
}

void add_epilogues(CaseList& list) {
  GemmCase test = with_epilogue(tiled(squares, cooperative, 2, 2, tile_k + 8));
  test.c_form = CForm::output;
  list.add("fp8/epilogue/in_place", test);
  test.c_form = CForm::column;
  test.c_type = test.bias_type = fp32;
  list.add("fp8/epilogue/fp32_terms", test);
  test.beta = 0;
  list.add("fp8/epilogue/unread_c", test);
}

void add_quantized_results(CaseList& list) {
  const std::array<std::optional<BlockShape>, 3> blocks{std::nullopt, per_tensor, per_128};
  for (const auto& block : blocks) {
    const auto add = [&](std::string_view name, GemmCase test, DType output = e4m3) {
      test.d_type = output;
      test.d_format = format_of(output, block);
      const std::string full_name = concat("fp8/result/", name_of(block), '_', name);
      test.bias ? list.add_both(full_name, test) : list.add(full_name, test);
    };
    const GemmCase usual = tiled(squares, cooperative, 2, 3, tile_k + 8);
    add("epilogue", with_epilogue(usual));
    add("no_k", sized(squares, cooperative, 9, 130, 0));

    GemmCase test = usual;
    test.d = {.offset = 1};
    test.d_scales.storage = {.column_major = true, .offset = 1, .line_padding = 3};
    add("unaligned", test);
    test.d = {.column_major = true};
    test.d_scales.storage = {.step = -2};
    add("columns", test);

    test = sized(squares, cooperative, 40, 136, tile_k);
    test.a_batch = {3};
    add("batch", test);

    for (const Reduction reduction : {Reduction::ordered, Reduction::unordered, Reduction::cluster}) {
      test = tiled(squares, cooperative, 1, 2, 3 * tile_k);
      test.choices.schedule.reset();
      test.choices.sm_limit.reset();
      test.choices.splits = 3;
      test.choices.reduction = reduction;
      add(concat(reduction), test);
    }
    add("from_bf16", sized({.element = bf16}, cooperative, 70, 200, 72), e5m2);
  }
}

}  // namespace

void add_eight_bit_cases(CaseList& list, bool runs_kernels) {
  add_element_types(list);
  add_scale_kinds(list);
  add_epilogues(list);
  add_quantized_results(list);
  for (const Recipe& recipe : {rows, squares, strips}) add_scale_storage(list, recipe);
  for (const Recipe& recipe : {rows, squares, raw_int8}) {
    add_shapes(list, recipe);
    add_unplanned(list, recipe);
  }
  for (const Recipe& recipe : {rows, squares}) add_batches(list, recipe);
  add_storage(list, squares, cooperative);
  add_storage(list, raw_int8, narrow);
  if (!runs_kernels) return;

  add_variants(list);
  add_fast_accumulate(list);
  add_long_sums(list);
  add_long_blocks(list);
  add_late_scales(list);
  for (const Shape& shape : {pingpong, cooperative, narrow}) {
    add_schedules(list, squares, shape);
    add_pipelines(list, squares, shape);
  }
  add_schedules(list, rows, narrow);
  add_schedules(list, raw_int8, cooperative);
  add_schedules(list, int8_rows, cooperative);
  add_schedules(list, int8_squares, narrow);
  add_pipelines(list, rows, pingpong);
  add_pipelines(list, strips, cooperative);
  add_pipelines(list, int8_rows, cooperative);  // It holds panels, which leave during the next tile's first steps.
}

void add_large_eight_bit_cases(CaseList& list) {
  const auto large = [](const Recipe& recipe, int m, int n, int k) {
    GemmCase test = sized(recipe, cooperative, m, n, k);
    test.choices = {};
    return test;
  };
  for (const Recipe& recipe : {rows, squares, strips, raw_int8, int8_rows}) {
    const std::string name = concat("large/", recipe.group, '/', recipe.name);
    list.add_both(name + "_4096x4096x4096", large(recipe, 4096, 4096, 4096));
    list.add(name + "_16x7168x16384", large(recipe, 16, 7168, 16384));
    list.add(name + "_4097x2111x300", with_epilogue(large(recipe, 4097, 2111, 300)));
  }
  GemmCase test = large(rows, 2048, 4096, 1024);
  test.choices.fast_accumulate = true;
  list.add_both("large/fp8/fast", test);

  test = large(squares, 2048, 4096, 1024);
  test.d_format = formats::fp8_1x128;
  list.add("large/fp8/fresh_scales", test);
  test.activation = Activation::silu;
  list.add_normal("large/fp8/fresh_scales_silu", with_epilogue(test));

  test = large(squares, 200, 300, 500);
  test.a = {.column_major = true};
  test.b = {};
  test.a_batch = test.b_batch = {150};
  list.add("large/fp8/repacked_batch", test);
}

}  // namespace tilery
