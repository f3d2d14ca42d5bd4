#include <array>
#include <string_view>

#include "core/text.h"
#include "trial/case_list.h"

namespace tilery {
namespace {

constexpr int tile_k = 64;
constexpr std::array reductions{Reduction::ordered, Reduction::unordered, Reduction::separate};

struct Shape {
  std::string_view kernel;
  TileShape tile;
  bool swapped = false;
};

/// One, two and two rows of warps, a width that panels do not divide, and the narrowest and widest swapped tiles.
constexpr std::array<Shape, 6> shapes{{
    {"sm90_single", {64, 64}},
    {"sm90_pingpong", {128, 64}},
    {"sm90_cooperative", {128, 160}},
    {"sm90_cooperative", {128, 256}},
    {"sm90_single", {16, 64}, true},
    {"sm90_cooperative", {192, 128}, true},
}};

/// So many tiles, the last of each side ragged, with a whole epilogue that would show if it ran twice.
GemmCase tiled(const Shape& shape, int tiles_m, int tiles_n, int k) {
  return aligned({.m = tiles_m * shape.tile.m - 5,
                  .n = tiles_n * shape.tile.n - 24,
                  .k = k,
                  .alpha = 2,
                  .beta = 1,
                  .bias = true,
                  .choices = {.kernel = std::string(shape.kernel),
                              .tile = shape.tile,
                              .cluster = ClusterShape{},
                              .sm_limit = 5,
                              .swap_operands = shape.swapped},
                  .c_form = CForm::output,
                  .entry = Entry::plan});
}

std::string name_of(const Shape& shape) { return concat(shape.kernel, '_', shape.tile); }

/// Atomic additions are exact only on integers.
void add_checked(CaseList& list, const std::string& name, const GemmCase& test) {
  if (test.choices.reduction == Reduction::unordered) return list.add(name, test);
  list.add_both(name, test);
}

void add_split_k(CaseList& list, const Shape& shape) {
  for (const Reduction reduction : reductions) {
    GemmCase test = tiled(shape, 1, 2, 5 * tile_k + 8);
    test.choices.splits = 4;
    test.choices.reduction = reduction;
    add_checked(list, concat("split_k/", name_of(shape), '_', reduction), test);
  }
  for (const int splits : {2, 3, 8}) {
    GemmCase test = tiled(shape, 1, 2, 8 * tile_k - 8);
    test.choices.splits = splits;
    test.choices.reduction = Reduction::cluster;
    test.choices.sm_limit.reset();
    list.add(concat("split_k/", name_of(shape), "_cluster_", splits), test);
  }
}

void add_stream_k(CaseList& list, const Shape& shape) {
  for (const Reduction reduction : reductions) {
    GemmCase test = tiled(shape, 1, 3, 7 * tile_k - 16);  // Some shares lie inside a tile, and some span two.
    test.choices.schedule = Schedule::stream_k;
    test.choices.reduction = reduction;
    add_checked(list, concat("stream_k/", name_of(shape), '_', reduction), test);
  }
}

void add_mixtures(CaseList& list) {
  for (const Reduction reduction : reductions) {
    for (const int whole_waves : {0, 1, 2}) {
      GemmCase test = tiled(shapes[whole_waves % 2], 3, 4, 9 * tile_k);
      test.choices.whole_waves = whole_waves;
      test.choices.reduction = reduction;
      list.add(concat("stream_k/after_", whole_waves, '_', reduction), test);
    }
    for (const ClusterShape cluster : {ClusterShape{2, 1}, ClusterShape{2, 2}, ClusterShape{4, 1}}) {
      GemmCase test = tiled(shapes[0], 3, 1, 9 * tile_k);
      test.a_batch = test.b_batch = {3};
      test.choices.cluster = cluster;
      test.choices.sm_limit = 8;
      test.choices.whole_waves = 0;
      test.choices.reduction = reduction;
      list.add(concat("stream_k/batched_cluster_", cluster, '_', reduction), test);
    }
  }
  GemmCase test = tiled(shapes[0], 3, 3, 5 * tile_k);
  test.choices.cluster = {2, 1};
  test.choices.splits = 3;
  test.choices.reduction = Reduction::cluster;
  test.choices.sm_limit.reset();
  list.add("split_k/multicast_in_layers", test);

  test = tiled(shapes[0], 1, 1, 70 * tile_k);  // More parts than the second launch has in flight at once.
  test.choices.splits = 70;
  test.choices.reduction = Reduction::separate;
  test.choices.sm_limit = 1;
  test.d_type = fp32;
  list.add("split_k/one_step_each", test);

  for (const Reduction reduction :
       {Reduction::ordered, Reduction::unordered, Reduction::separate, Reduction::cluster}) {
    list.add(concat("split_k/unread_c_", reduction),
             {.m = 129, .n = 136, .k = 72, .beta = 0, .choices = {.splits = 2, .reduction = reduction}});
  }
  list.add("stream_k/unread_c", {.m = 129, .n = 136, .k = 72, .beta = 0, .choices = {.schedule = Schedule::stream_k}});
  list.add("stream_k/no_k", {.m = 70, .n = 72, .beta = 1, .choices = {.schedule = Schedule::stream_k}});
}

/// With swapped operands, the bias runs down the kernel's rows, and C and d are transposed.
void add_swapped(CaseList& list, const Shape& shape) {
  for (const DType type : {bf16, fp32}) {
    for (const bool column_major : {false, true}) {
      GemmCase test = tiled(shape, 2, 3, tile_k + 8);
      test.n -= 3;
      test.c_form = CForm::full;
      test.c_type = test.d_type = type;
      test.c.column_major = test.d.column_major = column_major;
      list.add(concat("swapped/", name_of(shape), '_', type, column_major ? "_columns" : "_rows"), test);
    }
  }
}

void add_constant_b(CaseList& list, const Shape& shape) {
  for (const int steps : {2, 20}) {  // Fewer than the ring holds, and more.
    GemmCase test = steps == 2 ? tiled(shape, 2, 4, steps * tile_k) : tiled(shape, 1, 3, steps * tile_k);
    if (steps > 2) test.choices.sm_limit = 2;
    test.choices.constant_b = true;
    test.choices.cluster = steps == 2 ? ClusterShape{2, 1} : ClusterShape{1, 1};
    list.add(concat("constant_b/", name_of(shape), '_', steps), test);
    test.b.offset = 1;
    if (steps == 2) list.add(concat("constant_b/", name_of(shape), "_repacked"), test);
  }
}

void add_cp_async(CaseList& list, const Shape& shape) {
  for (const bool k_major : {true, false}) {
    for (const int alignment : {1, 2, 4}) {  // In elements. The first has b repacked.
      GemmCase test = tiled(shape, 2, 2, 3 * tile_k + 9);
      test.a = {.column_major = !k_major, .offset = 2 * alignment, .line_alignment = 2 * alignment};
      test.b = {.column_major = k_major, .offset = alignment, .line_alignment = alignment};
      test.choices.loader = Loader::cp_async;
      if (alignment == 2) test.choices.schedule = Schedule::stream_k;
      if (alignment == 4) test.a_batch = {2}, test.b_batch = {2};
      list.add(concat("cp_async/", name_of(shape), k_major ? "_tn_" : "_nt_", alignment), test);
    }
  }
}

}  // namespace

void add_schedule_cases(CaseList& list) {
  for (const Shape& shape : shapes) {
    add_split_k(list, shape);
    add_stream_k(list, shape);
    if (shape.swapped) add_swapped(list, shape);
  }
  add_mixtures(list);
  for (const Shape& shape : {shapes[2], shapes[4]}) {
    add_constant_b(list, shape);
    add_cp_async(list, shape);
  }
}

}  // namespace tilery
