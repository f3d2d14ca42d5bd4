#include <array>
#include <string_view>

#include "core/text.h"
#include "trial/case_list.h"

namespace tilery {
namespace {

constexpr std::array output_types{bf16, fp16, fp32};

/// Several tiles, none of them full, and two steps of K. Every line is aligned as it stands.
GemmCase ordinary() { return {.m = 136, .n = 200, .k = 72, .choices = {.sm_limit = 4}}; }

void add_shapes(CaseList& list) {
  constexpr std::array<std::array<int, 3>, 21> shapes{{
      {0, 72, 64},   {72, 0, 64},   {0, 0, 0},      {136, 72, 0},    {136, 72, 1},  {136, 72, 8},  {136, 72, 63},
      {136, 72, 64}, {136, 72, 65}, {1, 1, 1},      {1, 1, 520},     {1, 264, 136}, {264, 1, 136}, {7, 5, 3},
      {64, 64, 64},  {65, 65, 65},  {127, 129, 71}, {256, 256, 128}, {2, 2056, 72}, {2056, 2, 72}, {16, 24, 14336},
  }};
  for (const auto& [m, n, k] : shapes) {
    const std::string name = concat("shape/", m, 'x', n, 'x', k);
    list.add(name, {.m = m, .n = n, .k = k});
    list.add_normal(name + "_aligned_epilogue", aligned({.m = m, .n = n, .k = k, .beta = 0.3, .bias = true}));
  }
  list.add_normal("shape/longest_sum", {.m = 8, .n = 24, .k = 65536, .d_type = fp32});
}

/// TMA moves 16 bytes at a time, and must still leave what follows a row's last element alone.
void add_row_ends(CaseList& list) {
  for (const DType type : {bf16, fp32}) {
    for (int n = 65; n < 72; ++n) {
      list.add(concat("row_end/", n, '_', type), aligned({.m = 70, .n = n, .k = 40, .d_type = type}));
    }
  }
}

/// As in BLAS, the letters say whether a and b are the transposes of column-major matrices.
void add_layouts(CaseList& list) {
  for (const DType type : {bf16, fp16}) {
    for (const std::string_view layout : {"nn", "nt", "tn", "tt"}) {
      GemmCase test = ordinary();
      test.a_type = test.b_type = test.d_type = type;
      test.a.column_major = layout[0] == 'n';
      test.b.column_major = layout[1] == 'n';
      list.add_both(concat("layout/", layout, '_', type), test);
      test.m -= 5;
      test.n -= 3;
      test.k -= 1;
      list.add(concat("layout/", layout, '_', type, "_odd"), test);
    }
  }
}

struct NamedStorage {
  std::string_view name;
  Storage storage;
};

constexpr std::array<NamedStorage, 11> writable_storages{{
    {"padded", {.line_padding = 24}},
    {"odd_padding", {.line_padding = 3}},
    {"offset_1", {.offset = 1}},
    {"offset_8", {.offset = 8}},
    {"step_2", {.step = 2}},
    {"every_other_line", {.line_step = 2}},
    {"reversed_elements", {.step = -1}},
    {"reversed_lines", {.line_step = -1}},
    {"reversed_both", {.offset = 5, .step = -3, .line_step = -1}},
    {"transposed", {.column_major = true}},
    {"transposed_odd", {.column_major = true, .offset = 1, .line_padding = 1}},
}};

constexpr std::array<NamedStorage, 5> overlapping_storages{{
    {"overlap_aligned", {.line_padding = -56}},
    {"overlap_odd", {.line_padding = -71}},
    {"repeated_line", {.line_step = 0}},
    {"repeated_element", {.step = 0}},
    {"one_element", {.step = 0, .line_step = 0}},
}};

void add_input_storage(CaseList& list, const NamedStorage& named) {
  GemmCase test = ordinary();
  test.a = named.storage;
  list.add(concat("storage/a_", named.name), test);

  test = ordinary();
  test.b = named.storage;
  test.b.column_major = !named.storage.column_major;  // So that the lines of b, too, run along K unless transposed.
  test.entry = Entry::plan;
  list.add(concat("storage/b_", named.name), test);

  test = ordinary();
  test.beta = -0.5;
  test.c = named.storage;
  list.add(concat("storage/c_", named.name), test);
}

void add_output_storage(CaseList& list, const NamedStorage& named) {
  GemmCase test = ordinary();
  test.d = named.storage;
  list.add(concat("storage/d_", named.name), test);

  test.d_type = fp32;
  test.beta = 1;
  test.c_form = CForm::output;
  test.bias = true;
  list.add(concat("storage/d_", named.name, "_in_place"), test);
}

void add_storages(CaseList& list) {
  for (const NamedStorage& named : writable_storages) {
    add_input_storage(list, named);
    add_output_storage(list, named);
  }
  for (const NamedStorage& named : overlapping_storages) add_input_storage(list, named);

  constexpr std::array<NamedStorage, 4> bias_storages{{
      {"offset_1", {.offset = 1}},
      {"step_3", {.step = 3}},
      {"reversed", {.step = -1}},
      {"repeated", {.step = 0}},
  }};
  for (const auto& [name, storage] : bias_storages) {
    for (const DType type : {bf16, fp32}) {
      GemmCase test = ordinary();
      test.bias = true;
      test.bias_type = type;
      test.bias_storage = storage;
      list.add(concat("storage/bias_", name, '_', type), test);
    }
  }

  for (const Entry entry : {Entry::gemm, Entry::plan}) {
    GemmCase test{.m = 129, .n = 135, .k = 71, .beta = 1, .bias = true, .entry = entry};
    for (Storage* storage : {&test.a, &test.b, &test.c, &test.d, &test.bias_storage}) storage->offset = 1;
    list.add_both(entry == Entry::gemm ? "storage/odd_pointers" : "storage/odd_pointers_planned", test);
  }
}

GemmCase batched(const Dims& a_batch, const Dims& b_batch) {
  return {.m = 72, .n = 88, .k = 72, .a_batch = a_batch, .b_batch = b_batch, .choices = {.sm_limit = 4}};
}

void add_batch_shapes(CaseList& list) {
  struct Batches {
    std::string_view name;
    Dims a;
    Dims b;
  };
  const std::vector<Batches> table{
      {"one", {1}, {1}},
      {"empty", {0}, {0}},
      {"empty_broadcast", {2, 0}, {1}},
      {"strided", {5}, {5}},
      {"one_a", {}, {5}},
      {"one_b", {5}, {}},
      {"two_axes_one_b", {2, 3}, {1, 1}},
      {"crosswise", {3, 1}, {1, 4}},
      {"shared_heads", {2, 2, 3}, {2, 2, 1}},
      {"six_axes", {2, 1, 2, 1, 2, 2}, {2, 1, 2, 1, 2, 2}},
      {"six_axes_crosswise", {2, 1, 2, 1, 2, 1}, {1, 2, 1, 2, 1, 2}},
  };
  for (const auto& [name, a_batch, b_batch] : table) {
    GemmCase test = batched(a_batch, b_batch);
    list.add(concat("batch/", name), test);
    test.m = 33;
    test.n = 45;
    test.k = 27;
    test.beta = 1;
    test.bias = true;
    test.entry = Entry::plan;
    list.add_normal(concat("batch/", name, "_odd_epilogue"), test);
  }
}

void add_batch_storages(CaseList& list) {
  constexpr std::array<NamedStorage, 6> storages{{
      {"padded", {.batch_padding = 40}},
      {"odd_padding", {.batch_padding = 3}},
      {"every_other", {.batch_step = 2}},
      {"reversed", {.batch_step = -1}},
      {"heads_in_rows", {.inner_batch_axes = 1}},
      {"all_in_rows", {.inner_batch_axes = 2}},
  }};
  for (const auto& [name, storage] : storages) {
    GemmCase test = batched({2, 3}, {2, 3});
    test.a = test.b = storage;
    test.b.column_major = true;
    list.add(concat("batch/inputs_", name), test);

    test = batched({2, 3}, {2, 3});
    test.c = test.d = storage;
    test.beta = 1;
    list.add(concat("batch/outputs_", name), test);
  }

  GemmCase test = batched({2, 3}, {2, 3});
  test.a.batch_step = 0;
  list.add("batch/expanded_a", test);

  // Padding keeps these axes from being merged, and they are more than a tensor map has.
  test = batched({2, 2, 2, 2, 2, 2}, {2, 2, 2, 2, 2, 2});
  test.m = 24;
  test.beta = 1;
  for (Storage* storage : {&test.a, &test.b, &test.c, &test.d}) storage->batch_padding = 8;
  list.add("batch/six_padded_axes", test);
}

struct NamedForm {
  std::string_view name;
  CForm form;
};

constexpr std::array<NamedForm, 6> c_forms{{
    {"full", CForm::full},
    {"matrix", CForm::matrix},
    {"row", CForm::row},
    {"column", CForm::column},
    {"scalar", CForm::scalar},
    {"in_place", CForm::output},
}};

/// A batch of a against one b is one tall GEMM, but only if a, d and C all have evenly spaced rows.
void add_folded_batches(CaseList& list) {
  for (const auto& [name, form] : c_forms) {
    for (const Entry entry : {Entry::gemm, Entry::plan}) {
      GemmCase test = batched({5}, {});
      test.m = 40;
      test.beta = 2;
      test.c_form = form;
      test.entry = entry;
      list.add(concat("fold/c_", name, entry == Entry::plan ? "_planned" : ""), test);
    }
  }
  for (const auto& [name, storage] : {std::pair{'a', &GemmCase::a}, {'c', &GemmCase::c}, {'d', &GemmCase::d}}) {
    GemmCase test = batched({5}, {});
    test.beta = 1;
    (test.*storage).batch_padding = 16;
    list.add(concat("fold/padded_", name), test);
  }
  GemmCase test = batched({37}, {});
  test.m = 1;
  list.add_both("fold/single_rows", test);
}

void add_epilogue_terms(CaseList& list, DType output) {
  const auto add = [&](std::string_view name, GemmCase terms) {
    terms.m = 131;
    terms.n = 152;
    terms.k = 72;
    terms.d_type = output;
    terms.choices.sm_limit = 4;
    list.add_both(concat("epilogue/", name, '_', output), terms);
  };
  add("alpha", {.alpha = -0.75});
  add("alpha_0", {.alpha = 0, .beta = 1});
  add("beta", {.beta = 1.5});
  add("unread_c", {.beta = 0});
  add("unread_d", {.beta = 0, .c_form = CForm::output});
  add("in_place", {.beta = -2, .c_form = CForm::output});
  add("bias", {.bias = true});
  for (const Activation activation : {Activation::relu, Activation::gelu, Activation::silu}) {
    add(concat(activation), {.activation = activation});
    add(concat("all_", activation), {.alpha = 0.25, .beta = -0.5, .bias = true, .activation = activation});
  }
}

void add_epilogues(CaseList& list) {
  for (const DType output : output_types) {
    add_epilogue_terms(list, output);
    GemmCase test = ordinary();
    test.d_type = output;
    test.alpha = 0.1;
    test.beta = 1.0 / 3;
    test.bias = true;
    for (const DType type : output_types) {
      test.c_type = test.bias_type = type;
      list.add_normal(concat("epilogue/", type, "_terms_", output), test);
    }
  }
  for (const auto& [name, form] : c_forms) {
    GemmCase test = ordinary();
    test.beta = 1;
    test.c_form = form;
    list.add(concat("epilogue/c_", name), test);
  }
}

}  // namespace

void add_operand_cases(CaseList& list) {
  add_shapes(list);
  add_row_ends(list);
  add_layouts(list);
  add_storages(list);
  add_batch_shapes(list);
  add_batch_storages(list);
  add_folded_batches(list);
  add_epilogues(list);
}

}  // namespace tilery
