// The selftest's attention over caches and 8-bit codes that is small enough for the emulator, whose 4 SMs cut a few
// hundred keys. Nearly all cases share a few kernels.
#include "trial/attention_case_list.h"

namespace tilery {
namespace {

using Cases = std::vector<AttentionCase>;
using Case = AttentionCase;
using DType::e4m3, DType::e5m2, DType::int8;

/// One sequence is cut, one is not, and one ends inside its first block.
Case decode(std::int64_t page_size = 16) {
  Case test{.seq_q = 1, .heads = 8, .kv_heads = 2, .dim = 64, .options = {.causal = Causal::bottom_right}};
  use_cache(test, {700, 37, 130}, page_size);
  return test;
}

/// All SMs share one sequence.
Case cut_decode() {
  Case test = decode();
  test.heads = 4, test.kv_heads = 1, test.seq_q = 3;
  use_cache(test, {900}, 16);
  return test;
}

Case prefill() {
  return {
      .seq_q = 140, .seq_kv = 270, .heads = 2, .kv_heads = 1, .dim = 64, .options = {.causal = Causal::bottom_right}};
}

Case appending(std::int64_t page_size) {
  Case test = decode();
  test.seq_q = 3;
  use_cache(test, {0, 15, 62, 100}, page_size, 3);
  return test;
}

/// With q of 0, where one key too many or too few shows in a long row.
Case flat(Case test) {
  test.fill = AttentionFill::flat;
  return test;
}

/// One SM takes more blocks than any ring has stages, so each stage is used again.
void reuse_stages(Case& test, std::int64_t page_size = 16) {
  test.heads /= test.kv_heads, test.kv_heads = 1;
  use_cache(test, {test.dim > 64 ? 330 : 650, 70}, page_size);
  test.options.sm_limit = 1;
}

void add_rows(Cases& cases) {
  const AttentionVariations add(cases, "attention/serving/rows/", decode());
  for (const int group : {1, 3, 4, 7, 8, 16})
    add(concat("group_", group), [&](Case& c) { c.heads = c.kv_heads * group; });
  add("group_128", [](Case& c) { c.heads = 128, c.kv_heads = 1, use_cache(c, {300, 5}, 16); });
  for (const auto& [queries, group] : {std::pair(2, 8), {5, 3}, {9, 7}, {16, 4}, {17, 4}, {33, 3}, {64, 1}, {70, 1}}) {
    add(concat(queries, "_queries_of_", group),
        [&](Case& c) { c.seq_q = queries, c.heads = group, c.kv_heads = 1, use_cache(c, {400, 20}, 16); });
  }
}

void add_lengths(Cases& cases) {
  for (const auto& [name, page_size] : {std::pair("contiguous_", 0), {"paged_", 16}}) {
    Case test = flat(decode(page_size));
    test.heads = 4, test.kv_heads = 1;
    const AttentionVariations add(cases, concat("attention/serving/length/", name), test);
    const auto set = [size = page_size](Case& c, std::vector<std::int32_t> lengths) {
      use_cache(c, std::move(lengths), size);
    };
    add("around_blocks", [&](Case& c) { set(c, {0, 1, 63, 64, 65, 127, 128, 129, 256, 257}); });
    add("uneven", [&](Case& c) { set(c, {3, 2100, 0, 1, 70, 0}); });
    add("all_empty", [&](Case& c) { set(c, {0, 0, 0}); });
    add("no_room", [&](Case& c) { set(c, {0, 0}), c.seq_kv = 0; });
    add("full", [&](Case& c) { set(c, {336, 336}), c.seq_kv = 336; });
    add("fewer_than_queries", [&](Case& c) { set(c, {2, 0, 5, 300}), c.seq_q = 5; });
    add("70_sequences",
        [&](Case& c) { set(c, random_lengths('k', 70, 40)), c.cache->lengths[50] = 600, c.seq_kv = 600; });
    add("integer", [&](Case& c) { set(c, {300, 300}), c.cache->has_one_length = true; });
    add("checked", [](Case& c) { c.options.check = true; });
  }
  const AttentionVariations add(cases, "attention/serving/length/", decode());
  add("no_cache", [](Case& c) { c.cache.reset(), c.batch = 1; });
  add("whole_table", [](Case& c) { c.cache->lengths.clear(), c.seq_kv = 150; });
  add("unused_slots", [](Case& c) { use_cache(c, {32, 64, 96, 48}), c.seq_kv = 128; });
  add("unused_slots_of_a_page", [](Case& c) { use_cache(c, {13}, 4); });
}

void add_pages(Cases& cases) {
  for (const int size : {0, 1, 4, 48, 256}) {
    const std::string name =
        size == 0 ? "attention/serving/contiguous_" : concat("attention/serving/pages_of_", size, '_');
    const AttentionVariations add(cases, name, decode());
    add("decode", [&](Case& c) { use_cache(c, {333, 49, 5}, size); });
    add("decode_one_sm", [&](Case& c) { reuse_stages(c, size); });
    add("window", [&](Case& c) { use_cache(c, {333, 49, 5}, size), c.options.window.left = 70, c = flat(c); });
    add("prefill", [&](Case& c) { c = prefill(), c.seq_q = size == 0 ? 60 : 140, use_cache(c, {205, 77}, size); });
  }
}

/// All of these have tiles of one warpgroup, so each way and type takes one kernel, and one more if it is latent.
void add_page_loads(Cases& cases, bool runs_kernels) {
  for (const auto& [way, page_size] : page_loads) {
    for (const DType type : {bf16, e4m3}) {
      Case test = flat(decode(page_size));
      test.heads = 4, test.kv_heads = 1, test.kv_type = type;
      const AttentionVariations add(cases, concat("attention/serving/page_", way, '/', type, '_'), test);
      const auto set = [size = page_size](Case& c, std::vector<std::int32_t> lengths) {
        use_cache(c, std::move(lengths), size);
      };
      add("around_boxes", [&](Case& c) { set(c, lengths_around({16, 48, 144})); });
      add("prefill", [&](Case& c) { c.heads = 1, pack_queries(c, {130, 17, 1}), set(c, {143, 17, 160}); });
      add("packed_and_cut",
          [&](Case& c) { pack_queries(c, {1, 5, 0, 2}), set(c, {15, 609, 16, 255}), c.fill = AttentionFill::normal; });
      add("latent", [&](Case& c) { make_latent(c), set(c, lengths_around({208})), c.fill = AttentionFill::normal; });
      if (!runs_kernels) continue;
      add("bad_pages", [&](Case& c) { set(c, lengths_around({160})), c.cache->has_bad_pages = true; });
      add("latent_bad_pages", [&](Case& c) { make_latent(c), set(c, {145}), c.cache->has_bad_pages = true; });
    }
  }
}

void add_packed(Cases& cases) {
  Case test = decode();
  test.heads = 4;
  pack_queries(test, {1, 70, 0, 1, 3, 1});
  use_cache(test, {500, 100, 40, 0, 3, 65}, 16);
  const AttentionVariations add(cases, "attention/serving/packed/", test);
  const auto pack_keys = [](Case& c) { pack(c, {1, 20, 0, 2, 1}, {400, 70, 9, 0, 33}); };
  add("paged", [](Case&) {});
  add("contiguous", [](Case& c) { c.cache->page_size = 0; });
  add("long_prefill", [](Case& c) { pack_queries(c, {1, 200, 1}), use_cache(c, {300, 230, 9}, 16), c.heads = 2; });
  add("loose_ends", [](Case& c) { c.cu_seqlens_q = {4, 5, 9, 9, 10, 12, 13}, c.seq_q = 20, c.sinks = fp32; });
  add("40_sequences",
      [](Case& c) { pack_queries(c, random_lengths('q', 40, 4)), use_cache(c, random_lengths('k', 40, 50), 16); });
  add("boundaries_alone", [&](Case& c) { pack_keys(c), c.cache.reset(); });
  add("boundaries_with_pages", [&](Case& c) { pack_keys(c), c.seq_kv = 400, c.cache->lengths.clear(); });
  add("boundaries_with_lengths", [&](Case& c) { pack_keys(c), c.cache = {.lengths = {390, 64, 9, 0, 0}}; });
  add("boundaries_with_both", [&](Case& c) { pack_keys(c), c.cache->lengths = {390, 64, 9, 0, 0}; });
}

void add_options(Cases& cases) {
  const AttentionVariations add(cases, "attention/serving/cut/", cut_decode());
  for (const auto& [kind, fill] : attention_fills) add(kind, [&](Case& c) { c.fill = fill; });
  add("huge", [](Case& c) { c.options.scale = 1e9F; });
  add("huge_negative", [](Case& c) { c.options.scale = 1e7F, c.fill = AttentionFill::negative; });
  add("not_causal", [](Case& c) { c.options = {}, c = flat(c); });
  add("top_left", [](Case& c) { c.options.causal = Causal::top_left, c = flat(c); });
  add("window", [](Case& c) { c.options = {.window = {600, 1}}, c = flat(c); });
  add("sinks", [](Case& c) { c.sinks = bf16; });
  add("sinks_beside_huge", [](Case& c) { c.sinks = fp32, c.options.scale = 1e9F; });
  add("sinks_beside_negative", [](Case& c) { c.sinks = fp32, c.fill = AttentionFill::negative; });
  add("no_lse", [](Case& c) { c.has_lse = false; });
  add("given_workspace", [](Case& c) { c.gives_workspace = true; });
  const auto with_all = [](Case& c, MaskFill fill, const char* axes) {
    c.mask = {.type = fp32, .axes = axes, .fill = fill}, c.slopes = Slopes::per_sequence, c.sinks = bf16;
    c.options.softcap = 4;
  };
  add("all_options", [&](Case& c) { with_all(c, MaskFill::random, "bhqk"); });
  add("all_options_negative_scale", [&](Case& c) { with_all(c, MaskFill::random, "k"), c.options.scale = -0.3F; });
  add("boolean_mask", [](Case& c) { c.mask.emplace(), c = flat(c); });
  add("all_options_hidden_parts", [&](Case& c) { with_all(c, MaskFill::padding, "bk"); });
  add("all_options_uneven", [&](Case& c) { c = decode(), c.seq_q = 2, with_all(c, MaskFill::random, "hqk"); });

  const AttentionVariations add_invariant(cases, "attention/serving/batch_invariant/", flat(cut_decode()));
  for (const int queries : {1, 16, 17}) {
    add_invariant(concat(queries, "_queries"), [&](Case& c) {
      c.seq_q = queries, c.heads = 3, use_cache(c, {2200, 9, 0}, 16), c.options.batch_invariant = true;
    });
  }
  add_invariant("no_cache",
                [](Case& c) { c = prefill(), c.heads = 1, c.seq_q = 100, c.options.batch_invariant = true; });
}

void add_storage(Cases& cases) {
  Case test = decode();
  test.seq_q = 2;
  use_cache(test, {300, 21}, 16);
  const AttentionVariations add(cases, "attention/serving/storage/", test);
  add("heads_first", [](Case& c) { c.q = c.k = c.v = c.out = heads_first; });
  add("padded", [](Case& c) { c.q = c.k = c.v = c.out = {.line_padding = 8, .batch_padding = 24}; });
  add("odd_q", [](Case& c) { c.q = {.offset = 1}; });
  add("odd_pages", [](Case& c) { c.k = {.line_padding = 3}, c.v = {.step = -2}, c.gives_workspace = true; });
  add("odd_cache", [](Case& c) { c.k = c.v = {.offset = 1}, c.cache->page_size = 0; });
  add("odd_out", [](Case& c) { c.out = {.column_major = true, .offset = 1, .step = -2}, c.dim = 20; });
  add("strided_tables", [](Case& c) { c.vectors = {.column_major = true, .step = -2}; });
  add("broadcast_cache", [](Case& c) { c.shares_kv = true, c.cache->page_size = 0; });
}

void add_head_sizes(Cases& cases) {
  Case test = cut_decode();
  use_cache(test, {300, 9}, 16);
  const AttentionVariations add(cases, "attention/serving/head/", test);
  for (const auto& [dim, v_dim] : {std::pair(20, 20), {72, 72}, {192, 128}, {256, 256}, {512, 512}})
    add(concat(dim, '_', v_dim), [&](Case& c) { c.dim = dim, c.v_dim = v_dim; });
  add("fp16_128", [](Case& c) { c.type = fp16, c.dim = 128; });

  test.latent = true, test.dim = 576, test.v_dim = 512, test.heads = 16, test.seq_q = 1;
  const AttentionVariations add_latent(cases, "attention/serving/latent/", test);
  add_latent("16_heads", [](Case&) {});
  add_latent("128_heads", [](Case& c) { c.heads = 128, use_cache(c, {70}, 16); });
  add_latent("flat", [](Case& c) { c = flat(c); });
  add_latent("fp8", [](Case& c) { c.kv_type = e4m3; });
  add_latent("fp8_one_sm", [](Case& c) { reuse_stages(c), c.kv_type = e4m3; });
  add_latent("16_heads_one_sm", [](Case& c) { reuse_stages(c); });
  add_latent("append", [](Case& c) { use_cache(c, {63, 0}, 16, 1); });
  add_latent("fp8_append", [](Case& c) { use_cache(c, {63, 0}, 16, 1), c.kv_type = e4m3; });
  add_latent("small", [](Case& c) { c.dim = 96, c.v_dim = 64, c.cache->page_size = 0; });
  add_latent("small_rotary", [](Case& c) {
    c.dim = 96, c.v_dim = 64, use_cache(c, {63, 0}, 0, 1), c.cache->rotary = TrialRotary::halves;
  });
}

void add_appending(Cases& cases) {
  for (const auto& [name, page_size] : {std::pair("contiguous_", 0), {"paged_", 16}}) {
    const AttentionVariations add(cases, concat("attention/serving/append/", name), appending(page_size));
    add("plain", [](Case&) {});
    add("no_queries", [](Case& c) { c.seq_q = 0; });
    add("more_than_queries", [](Case& c) { c.seq_q = 1, c.cache->new_tokens = 33; });
    add("to_the_end", [](Case& c) { c.cache->lengths[3] = 125, c.seq_kv = 128; });
    add("integer", [](Case& c) { c.cache->lengths = {15}, c.cache->has_one_length = true; });
    add("packed", [](Case& c) { pack_queries(c, {20, 0, 3, 1}); });
    add("halves", [](Case& c) { c.cache->rotary = TrialRotary::halves; });
    add("interleaved", [](Case& c) { c.cache->rotary = TrialRotary::interleaved; });
    add("odd", [](Case& c) { c.k = c.v = {.offset = 1}, c.cache->new_storage = {.step = -2}; });
  }
  Case test = appending(16);
  test.cache->rotary = TrialRotary::halves;
  const AttentionVariations add(cases, "attention/serving/append/rotary_", test);
  add("partial", [](Case& c) { c.cache->rotary_pairs = 7, c.cache->rotary_type = fp32; });
  add("one_position", [](Case& c) { c.options.causal = Causal::none, c.cache->rotary_type = fp16; });
  add("window", [](Case& c) { c.options = {.window = {.left = 20}}; });
  add("strided",
      [](Case& c) { c.q = c.vectors = {.column_major = true, .step = -2}, c.cache->new_storage = heads_first; });
  add("fp16", [](Case& c) { c.type = fp16, c.dim = 128; });
  add("own_boundaries", [](Case& c) {
    pack_queries(c, {2, 1, 0, 9}), c.cache->cu_seqlens_new = {1, 6, 6, 10, 11}, c.cache->new_tokens = 13;
  });
  add("checked", [](Case& c) { c.options.check = true, c.cache->rotary_positions = 103; });
}

void add_types(Cases& cases) {
  for (const ServingTypes& types : std::to_array<ServingTypes>({{bf16, e4m3, bf16},
                                                                {fp16, e5m2, fp16},
                                                                {bf16, int8, e4m3},

                                                                {e4m3, e4m3, bf16},
                                                                {e5m2, e4m3, e5m2},

                                                                {int8, int8, int8}})) {
    const AttentionVariations add(cases, "attention/" + types.name(), decode());
    add("_decode", [&](Case& c) { types.apply(c); });
    add("_one_sm", [&](Case& c) { reuse_stages(c), types.apply(c); });
    add("_append", [&](Case& c) { c = appending(16), types.apply(c); });
  }
  for (const ServingTypes& types :
       std::to_array<ServingTypes>({{e4m3, e4m3, bf16}, {int8, int8, int8}, {bf16, e4m3, bf16}})) {
    Case test = prefill();
    types.apply(test);
    const AttentionVariations add(cases, concat("attention/", types.name(), "_prefill"), test);
    add("", [](Case&) {});
    add("_falling", [](Case& c) { c.fill = AttentionFill::falling, c.heads = 1; });
    add("_packed", [](Case& c) {
      pack(c, {130, 0, 70}, {150, 9, 5}), c = flat(c), c.scales = HeadScales::per_sequence_and_kv_head;
    });
  }
}

/// For e4m3 or int8 in all three inputs.
void add_codes(Cases& cases, const ServingTypes& types, std::string_view prefix) {
  Case test = decode();
  types.apply(test);
  const AttentionVariations add(cases, concat("attention/", prefix), test);
  const auto shorten = [](Case& c) { c.heads = 4, c.kv_heads = 1, use_cache(c, {400, 20}, 16); };
  for (const auto& [name, scales] : head_scales)
    add(concat("scales_", name), [&](Case& c) { use_cache(c, {300, 20}, 16), c.scales = scales; });
  add("zero_scales", [](Case& c) {
    use_cache(c, {300, 20, 9}, 16, 1), c.cache->new_type = fp16, c.has_zero_scales = true;
    c.scales = HeadScales::per_sequence_and_kv_head;
  });
  for (const auto& [kind, fill] : attention_fills) add(kind, [&](Case& c) { shorten(c), c.fill = fill; });
  add("huge", [&](Case& c) { shorten(c), c.options.scale = 1e9F; });
  add("sinks", [&](Case& c) { shorten(c), c.sinks = fp32; });
  add("odd_inputs", [&](Case& c) { shorten(c), c.q = c.k = c.v = {.offset = 1}, c.vectors.step = -2; });
  add("pages_of_4", [](Case& c) { use_cache(c, {13, 200}, 4); });
  add("fast_accumulate", [&](Case& c) { shorten(c), c.options.fast_accumulate = true; });
  add("fast_accumulate_flat", [&](Case& c) { shorten(c), c.options.fast_accumulate = true, c = flat(c); });
}

void add_fp8(Cases& cases) {
  // A sum that keeps 13 bits stops at 16384.
  Case test{.seq_kv = 18000, .dim = 64, .type = e4m3, .fill = AttentionFill::ones, .options = {.sm_limit = 1}};
  test.scales = HeadScales::none;
  const AttentionVariations add_long(cases, "attention/fp8/long_sum_", test);
  add_long("decode", [](Case& c) { c.seq_q = 1; });
  add_long("prefill", [](Case& c) { c.seq_q = 65; });

  const AttentionVariations add(cases, "attention/fp8/", appending(16));
  for (const auto& [name, rotary] :
       {std::pair("halves", TrialRotary::halves), {"interleaved", TrialRotary::interleaved}})
    add(concat("append_", name), [&](Case& c) { c.kv_type = e4m3, c.cache->rotary = rotary; });
  add("head_of_20", [](Case& c) { c.type = e4m3, c.out_type = e4m3, c.dim = 20; });
  add("unused_slots", [](Case& c) { c.type = e4m3, use_cache(c, {32, 64, 96, 48}), c.seq_kv = 128; });
  add("pages_of_5_one_sm", [](Case& c) { reuse_stages(c, 5), c.kv_type = e4m3; });
  add("head_of_128_one_sm", [](Case& c) { c.seq_q = 1, reuse_stages(c), c.kv_type = e4m3, c.dim = 128; });
  add("append_codes", [](Case& c) { c.kv_type = c.cache->new_type = e4m3; });
}

/// The CPU refuses these.
void add_unchecked(Cases& cases) {
  for (const auto& [name, page_size] : {std::pair("contiguous_", 0), {"paged_", 16}}) {
    Case test = appending(page_size);
    test.cache->lengths = {-1, 127, INT32_MAX, INT32_MIN}, test.seq_kv = 128;
    const AttentionVariations add(cases, concat("attention/serving/bad/", name), test);
    add("lengths", [](Case& c) { c.cache->new_tokens = 0, c.cache->lengths[1] = 129; });
    add("lengths_append", [](Case&) {});
    add("positions", [](Case& c) { c.cache->rotary = TrialRotary::halves, c.cache->rotary_positions = 2; });
    add("boundaries", [](Case& c) {
      c.cu_seqlens_q = {-4, 3, 1, 6, 99}, c.seq_q = 9, c.cache->cu_seqlens_new = {0, INT32_MAX, -1, 2, 3};
    });
  }
  const AttentionVariations add(cases, "attention/serving/bad/", decode());
  for (const int size : {4, 16, 256})
    add(concat("pages_of_", size), [&](Case& c) { use_cache(c, {400, 37, 130}, size), c.cache->has_bad_pages = true; });
  add("pages_append", [](Case& c) { c = appending(16), c.cache->has_bad_pages = true; });
  add("boundaries_with_pages", [](Case& c) {
    pack_queries(c, {1, 2, 1, 1}), c.cu_seqlens_k = {-3, 900, 20, 930, INT32_MAX}, c.seq_kv = 100;
    c.cache->lengths.clear();
  });
  const AttentionVariations add_limit(cases, "attention/serving/", decode());
  for (const int sms : {1, 3, 1000}) add_limit(concat("sm_limit_", sms), [&](Case& c) { c.options.sm_limit = sms; });
}

}  // namespace

void add_serving_cases(std::vector<AttentionCase>& cases, bool runs_kernels) {
  for (const auto add : {add_rows, add_lengths, add_pages, add_packed, add_options, add_storage, add_head_sizes,
                         add_appending, add_types, add_fp8})
    add(cases);
  add_page_loads(cases, runs_kernels);
  add_codes(cases, {e4m3, e4m3, bf16}, "fp8/");
  add_codes(cases, {int8, int8, int8}, "int8/");
  if (runs_kernels) add_unchecked(cases);
}

}  // namespace tilery
