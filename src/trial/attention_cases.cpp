// The selftest's attention that is small enough for the emulator. Each type, pair of head sizes and set of options is
// one compile, so nearly all cases share a few.
#include "trial/attention_case_list.h"
#include "trial/portable_cases.h"

namespace tilery {
namespace {

using Cases = std::vector<AttentionCase>;
using Case = AttentionCase;

/// Two tiles of queries and of keys at least, of which the first is not full.
Case base(Causal causal) {
  return {.seq_q = 200, .seq_kv = 270, .heads = 2, .kv_heads = 1, .dim = 64, .options = {.causal = causal}};
}
Case plain() { return base(Causal::none); }
Case causal() { return base(Causal::bottom_right); }

/// For cases that are about addresses, and not about tiles. Fewer queries would get the kernels for decoding.
Case short_batch() {
  Case test = causal();
  test.batch = 2, test.seq_q = 65, test.seq_kv = 70, test.heads = 4, test.kv_heads = 2;
  return test;
}

void add_head_sizes(Cases& cases) {
  for (const HeadSizes& sizes : head_sizes) {
    Case test = base(sizes.causal);
    sizes.apply(test);
    test.heads = 1;
    test.options.sm_limit = 1;
    const AttentionVariations add(cases, "attention/head/" + sizes.name(), test);
    add("", [](Case&) {});
    add("_falling", [](Case& c) { c.fill = AttentionFill::falling, c.seq_q = 70, c.sinks = fp32; });
    add("_packed", [](Case& c) { pack(c, {3, 0, 20}, {70, 9, 5}), c.fill = AttentionFill::flat; });
  }
}

void add_lengths(Cases& cases) {
  for (const auto& [name, corner] :
       {std::pair("full", Causal::none), {"bottom_right", Causal::bottom_right}, {"top_left", Causal::top_left}}) {
    Case test = base(corner);
    test.heads = 1;
    test.fill = AttentionFill::flat;
    const AttentionVariations add(cases, concat("attention/length/", name, '_'), test);
    for (const auto& [queries, keys] : std::to_array<std::pair<int, int>>({{1, 1},
                                                                           {1, 385},
                                                                           {63, 65},
                                                                           {65, 64},
                                                                           {127, 129},
                                                                           {128, 128},
                                                                           {129, 191},
                                                                           {192, 192},
                                                                           {193, 257},
                                                                           {385, 127}})) {
      add(concat(queries, 'x', keys), [&](Case& c) { c.seq_q = queries, c.seq_kv = keys; });
    }
    add("corner_2x5", [](Case& c) { c.seq_q = 2, c.seq_kv = 5, c.fill = AttentionFill::counting; });
    add("corner_5x2", [](Case& c) { c.seq_q = 5, c.seq_kv = 2, c.fill = AttentionFill::counting; });
    add("no_keys", [](Case& c) { c.seq_kv = 0; });
  }
  const AttentionVariations add(cases, "attention/length/", short_batch());
  add("no_batch", [](Case& c) { c.batch = 0; });
  add("no_queries", [](Case& c) { c.seq_q = 0; });
  add("no_heads", [](Case& c) { c.heads = c.kv_heads = 0; });
  add("ones", [](Case& c) { c.batch = c.heads = c.kv_heads = 1, c.seq_kv = 4100, c.fill = AttentionFill::ones; });
}

void add_storage(Cases& cases) {
  const AttentionVariations add(cases, "attention/storage/", short_batch());
  const auto add_inputs = [&](std::string_view name, const Storage& storage) {
    add(name, [&](Case& c) { c.q = c.k = c.v = storage; });
  };
  add("multi_head", [](Case& c) { c.heads = c.kv_heads = 3; });
  add("grouped_query", [](Case& c) { c.heads = 6; });
  add("multi_query", [](Case& c) { c.heads = 5, c.kv_heads = 1; });
  add("heads_first", [](Case& c) { c.q = c.k = c.v = c.out = heads_first; });
  add("fused_qkv", [](Case& c) { c.fused_qkv = true, c.seq_q = c.seq_kv; });
  add("broadcast_batch", [](Case& c) { c.shares_kv = true; });
  add_inputs("broadcast_heads", {.line_step = 0});
  add_inputs("broadcast_tokens", {.batch_step = 0});
  add_inputs("padded", {.line_padding = 8, .batch_padding = 24});
  add_inputs("reversed_heads", {.line_step = -1});
  add_inputs("reversed_tokens", {.batch_step = -1});
  add_inputs("reversed_dims", {.step = -1});
  add("odd_q", [](Case& c) { c.q = {.offset = 1}; });
  add("odd_k", [](Case& c) { c.k = {.line_padding = 3}; });
  add("odd_v", [](Case& c) { c.v = {.batch_padding = 4}; });
  add("dims_apart", [](Case& c) { c.q = {.step = 2}, c.k = {.column_major = true}, c.v = {.step = 3}; });
  add("given_workspace", [](Case& c) { c.q = c.k = c.v = {.offset = 3}, c.gives_workspace = true; });
  add("padded_heads_of_50", [](Case& c) { c.dim = 50, c.q = c.k = c.v = c.out = {.line_alignment = 8}; });
  add("dense_heads_of_50", [](Case& c) { c.dim = 50; });
  add("padded_out", [](Case& c) { c.out = {.line_padding = 8, .batch_padding = 8}; });
  add("odd_out", [](Case& c) { c.out = {.offset = 1, .line_padding = 1}; });
  add("reversed_out", [](Case& c) { c.out = {.line_step = -1, .batch_step = -1}; });
  add("out_dims_apart", [](Case& c) { c.out = {.column_major = true, .step = -2}; });
  add("strided_lse", [](Case& c) { c.vectors = {.column_major = true, .step = -2}; });
  add("no_lse", [](Case& c) { c.has_lse = false; });
}

void add_scores(Cases& cases) {
  for (const auto& [name, test] :
       {std::pair("attention/scores/full_", plain()), {"attention/scores/causal_", causal()}}) {
    const AttentionVariations add(cases, name, test);
    for (const auto& [kind, fill] : attention_fills)
      add(kind, [&](Case& c) { c.fill = fill, c.seq_kv = 450, c.heads = 1; });
    add("huge", [](Case& c) { c.options.scale = 1e9F; });
  }
  const AttentionVariations add(cases, "attention/scores/", causal());
  add("large", [](Case& c) { c.options.scale = 30; });
  add("huge_negative", [](Case& c) { c.options.scale = 1e7F, c.fill = AttentionFill::negative; });
  add("tiny_scale", [](Case& c) { c.options.scale = 1e-38F; });
  add("zero_scale", [](Case& c) { c.options.scale = 0; });
  add("negative_scale", [](Case& c) { c.options.scale = -0.3F; });
  for (const auto& [kind, fill] : attention_fills) {
    add(concat("fast_accumulate_", kind),
        [&](Case& c) { c.type = fp16, c.options.fast_accumulate = true, c.fill = fill, c.heads = 1; });
  }
  add("fast_accumulate_bf16", [](Case& c) { c.options.fast_accumulate = true; });
}

void add_windows(Cases& cases) {
  Case test = plain();
  test.fill = AttentionFill::flat;
  test.heads = 1;
  test.seq_kv = 450;
  const AttentionVariations add(cases, "attention/window/", test);
  for (const auto& [left, right] : {std::pair(0, 0), {1, 2}, {63, 0}, {128, 0}, {191, 65}, {0, 300}})
    add(concat(left, '_', right), [&](Case& c) { c.options.window = {left, right}; });
  add("left_only", [](Case& c) { c.options.window.left = 40; });
  add("right_only", [](Case& c) { c.options.window.right = 40; });
  add("past_32_bits", [](Case& c) { c.options.window = {1LL << 32, INT64_MAX}; });
  add("top_left", [](Case& c) { c.options = {.causal = Causal::top_left, .window = {50, 9}}; });
  add("few_keys", [](Case& c) { c.seq_q = 450, c.seq_kv = 70, c.options.window = {20, 30}; });
  add("few_keys_top_left",
      [](Case& c) { c.seq_q = 450, c.seq_kv = 70, c.options = {.causal = Causal::top_left, .window = {20}}; });
  add("normal", [](Case& c) { c.options.window = {100, 20}, c.fill = AttentionFill::normal; });
}

void add_terms(Cases& cases) {
  const AttentionVariations add(cases, "attention/terms/", causal());
  add("softcap", [](Case& c) { c.options.softcap = 5, c.fill = AttentionFill::peaked; });
  add("wide_softcap", [](Case& c) { c.options.softcap = 50; });
  add("softcap_of_huge", [](Case& c) { c.options.softcap = 2, c.options.scale = 1e9F; });
  add("alibi", [](Case& c) { c.slopes = Slopes::per_head; });
  add("alibi_top_left", [](Case& c) { c.slopes = Slopes::per_head, c.options.causal = Causal::top_left; });
  add("alibi_both_sides", [](Case& c) { c.slopes = Slopes::per_head, c.options = {.window = {90, 90}}; });
  const AttentionVariations add_short(cases, "attention/terms/", short_batch());
  add_short("alibi_per_batch", [](Case& c) { c.slopes = Slopes::per_sequence, c.vectors.step = -2; });
  for (const DType type : {bf16, fp16, fp32}) add_short(concat("sinks_", type), [&](Case& c) { c.sinks = type; });
  add_short("sinks_without_keys", [](Case& c) { c.sinks = fp32, c.seq_kv = 9, c.vectors.step = 3; });
  add_short("sinks_beside_huge", [](Case& c) { c.sinks = fp32, c.options.scale = 1e9F; });
  add_short("sinks_beside_negative", [](Case& c) { c.sinks = fp32, c.fill = AttentionFill::negative; });
}

void add_masks(Cases& cases) {
  const AttentionVariations add(cases, "attention/mask/", plain());
  add("boolean", [](Case& c) { c.mask.emplace(); });
  add("boolean_flat", [](Case& c) { c.mask.emplace(), c.fill = AttentionFill::flat, c.heads = 1; });
  add("padding", [](Case& c) { c.mask = {.axes = "bk", .fill = MaskFill::padding}, c.seq_kv = 400, c.heads = 1; });
  const auto with_all = [](Case& c, MaskFill fill) {
    c.mask = {.type = fp32, .fill = fill}, c.slopes = Slopes::per_head, c.sinks = bf16;
    c.options = {.causal = Causal::bottom_right, .window = {150}, .softcap = 4};
  };
  add("all_options", [&](Case& c) { with_all(c, MaskFill::random); });
  add("all_options_padding", [&](Case& c) { with_all(c, MaskFill::padding); });

  Case test = short_batch();
  test.options = {};
  const AttentionVariations add_short(cases, "attention/mask/", test);
  for (const char* axes : {"k", "qk", "hk", "bqk", "hqk"}) add_short(axes, [&](Case& c) { c.mask = {.axes = axes}; });
  add_short("odd", [](Case& c) { c.mask = {.storage = {.offset = 1, .line_step = -1, .line_padding = 2}}; });
  const auto add_fp16 = [&](std::string_view name, const char* axes, const Storage& storage) {
    add_short(name, [&](Case& c) { c.type = fp16, c.mask = {.type = fp16, .axes = axes, .storage = storage}; });
  };
  add_fp16("transposed", "bhqk", {.column_major = true});
  add_fp16("reversed", "qk", {.step = -2});
  add_fp16("rows", "bq", {});
  add_fp16("scalar", "", {});
}

void add_packed(Cases& cases, bool runs_kernels) {
  Case test = causal();
  pack(test, {130, 1, 0, 70, 200, 5}, {130, 200, 40, 0, 65, 5});
  const AttentionVariations add(cases, "attention/packed/", test);
  const auto set = [](Case& c, std::vector<std::int32_t> of_q, std::vector<std::int32_t> of_k) {
    c.cu_seqlens_q = std::move(of_q), c.cu_seqlens_k = std::move(of_k), c.seq_q = c.seq_kv = 150;
  };
  add("causal", [](Case&) {});
  add("full", [](Case& c) { c.options = {}, c.fill = AttentionFill::flat; });
  add("top_left", [](Case& c) { c.options.causal = Causal::top_left, c.fill = AttentionFill::flat; });
  add("window", [](Case& c) { c.options = {.window = {30, 3}}, c.fill = AttentionFill::flat; });
  add("alibi", [](Case& c) { c.slopes = Slopes::per_sequence; });
  add("strided", [](Case& c) { c.vectors.step = -2, c.q = c.out = heads_first, c.v.offset = 1; });
  add("checked", [](Case& c) { c.options.check = true, c.heads = 1; });
  add("fused_qkv", [](Case& c) { pack(c, {33, 0, 70}, {33, 0, 70}), c.fused_qkv = true; });
  add("empty_sequences", [](Case& c) { pack(c, {0, 1, 0, 1}, {0, 3, 0, 5}); });
  add("no_keys", [](Case& c) { pack(c, {4, 9}, {0, 0}); });
  add("no_queries", [](Case& c) { pack(c, {0, 0}, {4, 9}); });
  add("no_sequences", [&](Case& c) { set(c, {0}, {0}), c.slopes = Slopes::per_sequence; });
  add("unused_slots", [](Case& c) { pack(c, {1, 0, 1, 0, 1, 0, 1, 0}, {32, 96, 64, 64, 96, 32, 48, 80}); });
  add("loose_ends", [&](Case& c) { set(c, {7, 20, 90}, {30, 41, 99}); });
  add("loose_ends_with_sinks", [&](Case& c) { set(c, {7, 20, 90}, {30, 41, 99}), c.sinks = fp32; });
  for (const int count : {32, 33, 70})
    add(concat(count, "_sequences"), [&](Case& c) { pack_random(c, count, 12), c.heads = 1; });
  if (!runs_kernels) return;
  add("negative", [&](Case& c) { set(c, {-5, 30, -1, 150}, {INT32_MIN, -9, 60, 150}); });
  add("decreasing", [&](Case& c) { set(c, {0, 90, 40, 120, 100}, {0, 50, 100, 20, 140}); });
  add("past_the_end", [&](Case& c) { set(c, {0, 100, 151, INT32_MAX}, {0, INT32_MAX, 70, 400}); });
  add("bad_among_70", [](Case& c) {
    pack_random(c, 70, 12), c.heads = 1;
    c.cu_seqlens_q[30] = c.cu_seqlens_q[40], c.cu_seqlens_k[20] = c.cu_seqlens_k[66], c.cu_seqlens_q[64] = -1;
  });
}

void add_by_device(Cases& cases, bool runs_kernels) {
  const AttentionVariations add(cases, "attention/", causal());
  if (runs_kernels) {
    for (const int sms : {1, 3, 1000})
      add(concat("sm_limit_", sms), [&](Case& c) { c.batch = 2, c.options.sm_limit = sms; });
    return;
  }
  for (const DType type : {fp32, fp64})
    add(concat(type), [&](Case& c) { c.type = type, c.mask = {.type = type}, c.sinks = type; });
  add("serving_fp64",
      [](Case& c) { c.type = fp64, c.seq_q = 3, use_cache(c, {0, 40}, 16, 3), c.cache->rotary = TrialRotary::halves; });
  add("head_of_600", [](Case& c) { c.dim = 600, c.seq_q = 9; });
  for (Case& test : cases) test.options.sm_limit.reset();
}

}  // namespace

std::vector<AttentionCase> attention_cases(Device device) {
  const auto [runs_kernels, is_emulated] = venue_of(device);
  Cases cases;
  for (const auto add : {add_head_sizes, add_lengths, add_storage, add_scores, add_windows, add_terms, add_masks})
    add(cases);
  add_packed(cases, runs_kernels);
  add_serving_cases(cases, runs_kernels);
  add_by_device(cases, runs_kernels);
  if (runs_kernels && !is_emulated) {
    add_large_attention_cases(cases);
    add_large_serving_cases(cases);
  }
  return runs_kernels ? cases_for(selftest_gpu(device), std::move(cases)) : cases;
}

}  // namespace tilery
