// The selftest's attention over caches and 8-bit codes that fills a GPU.
#include "trial/attention_case_list.h"

namespace tilery {
namespace {

using Cases = std::vector<AttentionCase>;
using Case = AttentionCase;
using DType::e4m3, DType::e5m2, DType::int8;

/// Some sequences are cut into many parts, and some SMs take several whole ones.
Case decode(std::int64_t page_size = 16, std::int64_t new_tokens = 0) {
  Case test{.seq_q = 1, .heads = 8, .kv_heads = 2, .dim = 128, .options = {.causal = Causal::bottom_right}};
  std::vector<std::int32_t> lengths = random_lengths('k', 40, 500);
  lengths[3] = 9001, lengths[35] = 4096;
  use_cache(test, std::move(lengths), page_size, new_tokens);
  return test;
}

Case prefill() {
  return {.batch = 2,
          .seq_q = 1100,
          .seq_kv = 1333,
          .heads = 16,
          .kv_heads = 4,
          .dim = 128,
          .options = {.causal = Causal::bottom_right}};
}

void add_sizes(Cases& cases) {
  constexpr std::int64_t long_context = 1 << 17;
  Case test{.seq_q = 1, .seq_kv = long_context, .dim = 128, .type = e4m3, .fill = AttentionFill::ones};
  test.scales = HeadScales::none;
  const AttentionVariations add_long(cases, "large/attention/fp8/128k_keys_of_ones_", test);
  add_long("decode", [](Case&) {});
  add_long("decode_1_sm", [](Case& c) { c.options.sm_limit = 1; });
  add_long("prefill_1_sm", [](Case& c) { c.seq_q = 128, c.options.sm_limit = 1; });

  const AttentionVariations add(cases, "large/attention/serving/", decode());
  add("128k_keys_flat", [](Case& c) { use_cache(c, {long_context, 5}, 16), c.fill = AttentionFill::flat; });
  add("5000_sequences",
      [](Case& c) { use_cache(c, random_lengths('k', 5000, 40), 16, 1), c.heads = 2, c.kv_heads = 1; });
  // Padding takes the offsets that far, so that there is little to compute.
  add("pages_past_2_31", [](Case& c) {
    use_cache(c, {2000, 1790}, 256, 2), c.latent = true;
    c.k = {.batch_padding = 5 << 25, .inner_batch_axes = 1};
  });
  add("cache_past_2_31", [](Case& c) {
    use_cache(c, {100, 700}, 0, 2);
    c.k = c.v = {.batch_padding = 1LL << 31, .inner_batch_axes = 1};
  });
}

void add_rows(Cases& cases) {
  const AttentionVariations add(cases, "large/attention/serving/", decode());
  for (const int group : {1, 3, 4, 7, 8, 16, 128})
    add(concat("group_", group), [&](Case& c) { c.heads = c.kv_heads * group; });
  for (const int queries : {2, 4, 5, 16, 17, 33, 64, 70})
    add(concat(queries, "_queries"), [&](Case& c) { c.seq_q = queries; });
  for (const int size : {0, 1, 4, 48, 64, 256}) {
    const std::string name = size == 0 ? "contiguous" : concat("pages_of_", size);
    add(name, [&](Case& c) { c = decode(size), c.fill = AttentionFill::flat; });
    add(name + "_fp8", [&](Case& c) { c = decode(size), c.kv_type = e4m3; });
    add(name + "_prefill", [&](Case& c) { c = prefill(), use_cache(c, {1100, 2777}, size); });
  }
  const auto mix = [](Case& c) {
    std::vector<std::int32_t> queries(c.batch, 1);
    queries[3] = 700, queries[9] = 0, queries[20] = 5, queries[39] = 130;
    pack_queries(c, queries);
  };
  add("mixed", mix);
  add("mixed_contiguous", [&](Case& c) { mix(c), c.cache->page_size = 0; });
  add("mixed_append", [&](Case& c) { c = decode(16, 700), mix(c), c.cache->rotary = TrialRotary::halves; });
  add("mixed_batch_invariant", [&](Case& c) { mix(c), c.options.batch_invariant = true; });
}

void add_page_loads(Cases& cases) {
  for (const auto& [way, page_size] : page_loads) {
    for (const DType type : {bf16, e4m3}) {
      Case test = decode(page_size);
      test.kv_type = type;
      const AttentionVariations add(cases, concat("large/attention/serving/page_", way, '/', type, '_'), test);
      const auto set = [size = page_size](Case& c, const std::vector<std::int32_t>& multiples) {
        use_cache(c, lengths_around(multiples), size);
      };
      const auto make_prefill = [&](Case& c) { c.seq_q = 700, set(c, {1328}); };
      add("around_boxes", [&](Case& c) { set(c, {16, 48, 128, 1040, 4096}), c.fill = AttentionFill::flat; });
      add("prefill", make_prefill);
      add("packed_and_cut", [&](Case& c) { pack_queries(c, {1, 5, 0, 2, 40, 1}), set(c, {48, 6000}); });
      add("latent", [&](Case& c) { make_latent(c), set(c, {16, 80, 2064}); });
      add("latent_prefill", [&](Case& c) { make_latent(c), c.seq_q = 70, set(c, {272}); });
      add("bad_pages", [](Case& c) { c.cache->has_bad_pages = true; });
      add("prefill_bad_pages", [&](Case& c) { make_prefill(c), c.cache->has_bad_pages = true; });
      add("latent_bad_pages", [&](Case& c) { make_latent(c), set(c, {1040}), c.cache->has_bad_pages = true; });
    }
  }
}

void add_options(Cases& cases) {
  Case test = decode();
  test.seq_q = 2;
  const AttentionVariations add(cases, "large/attention/serving/", test);
  for (const auto& [kind, fill] : attention_fills) add(kind, [&](Case& c) { c.fill = fill; });
  add("huge", [](Case& c) { c.options.scale = 1e9F; });
  add("window_and_sinks", [](Case& c) { c.options.window.left = 4095, c.sinks = bf16; });
  add("softcap", [](Case& c) { c.options.softcap = 30, c.fill = AttentionFill::peaked; });
  add("alibi", [](Case& c) { c.slopes = Slopes::per_sequence; });
  add("boolean_mask", [](Case& c) { c.mask = {.axes = "bqk"}; });
  add("bf16_mask", [](Case& c) { c.mask = {.type = bf16, .axes = "hqk"}; });
  add("heads_first", [](Case& c) { c.q = c.k = c.v = c.out = heads_first; });
  add("odd_pointers", [](Case& c) { c.q = c.k = c.v = c.out = {.offset = 1}; });
  add("negative_scale", [](Case& c) { c.options.scale = -0.3F; });
  add("7_sms", [](Case& c) { c.options.sm_limit = 7; });
  add("batch_invariant", [](Case& c) { c.options.batch_invariant = true; });
  add("fast_accumulate",
      [](Case& c) { c.type = fp16, c.options.fast_accumulate = true, c.options.window.left = 2000; });
  add("bad_pages", [](Case& c) { c = decode(16, 2), c.cache->has_bad_pages = true; });
  add("bad_lengths", [](Case& c) { c = decode(16, 2), c.seq_kv = 4096, c.cache->lengths[0] = -7; });
  add("append_interleaved", [](Case& c) { c = decode(0, 2), c.cache->rotary = TrialRotary::interleaved; });
}

void add_head_sizes(Cases& cases) {
  Case test = decode();
  test.heads = 4, test.kv_heads = 1;
  const AttentionVariations add(cases, "large/attention/", test);
  for (const auto& [dim, v_dim] :
       {std::pair(20, 20), {64, 64}, {72, 72}, {96, 96}, {192, 128}, {256, 256}, {512, 512}}) {
    const auto size = [&](Case& c) { c.dim = dim, c.v_dim = v_dim; };
    const std::string name = concat("/head_", dim, '_', v_dim);
    add("serving" + name, size);
    add("serving" + name + "_prefill", [&](Case& c) { size(c), c.seq_q = 300, use_cache(c, {300, 1777}, 16); });
    add("fp8" + name + "_cache", [&](Case& c) { size(c), c.kv_type = e4m3; });
    add("fp8" + name + "_prefill", [&](Case& c) { c = prefill(), size(c), c.type = e4m3, c.batch = 1; });
    add("int8" + name, [&](Case& c) { size(c), c.type = int8; });
  }
  test.latent = true, test.dim = 576, test.v_dim = 512;
  const AttentionVariations add_latent(cases, "large/attention/serving/latent_", test);
  for (const int heads : {16, 128}) {
    add_latent(concat(heads), [&](Case& c) { c.heads = heads, c.cache->page_size = 64; });
    add_latent(concat(heads, "_2_queries"), [&](Case& c) { c.heads = heads, c.seq_q = c.cache->new_tokens = 2; });
    add_latent(concat(heads, "_fp8_cache"),
               [&](Case& c) { c.heads = heads, c.kv_type = e4m3, c.cache->new_tokens = 1; });
    add_latent(concat(heads, "_fp8"), [&](Case& c) { c.heads = heads, c.type = e4m3; });
  }
  add_latent("contiguous", [](Case& c) { c.heads = 16, c.type = fp16, use_cache(c, {3000, 0, 77}); });
}

void add_types(Cases& cases) {
  for (const ServingTypes& types : std::to_array<ServingTypes>({{bf16, e4m3, bf16},
                                                                {bf16, e5m2, e5m2},
                                                                {bf16, int8, bf16},
                                                                {bf16, bf16, int8},
                                                                {fp16, e4m3, e4m3},
                                                                {fp16, e5m2, fp16},
                                                                {fp16, int8, int8},
                                                                {fp16, fp16, e4m3},
                                                                {e4m3, e4m3, bf16},
                                                                {e4m3, e4m3, e4m3},
                                                                {e4m3, e5m2, fp16},
                                                                {e5m2, e4m3, int8},
                                                                {e5m2, e5m2, bf16},
                                                                {int8, int8, bf16},
                                                                {int8, int8, fp16},
                                                                {int8, int8, int8},
                                                                {int8, int8, e4m3}})) {
    const AttentionVariations add(cases, "large/attention/" + types.name(), decode(16, 1));
    add("_decode", [&](Case& c) { types.apply(c), c.scales = HeadScales::per_sequence_and_kv_head; });
    add("_prefill", [&](Case& c) { c = prefill(), types.apply(c); });
  }
  for (const auto& [name, type] : {std::pair("large/attention/fp8/", e4m3), {"large/attention/int8/", int8}}) {
    Case test = prefill();
    test.type = type;
    const AttentionVariations add(cases, name, test);
    for (const auto& [kind, fill] : attention_fills) add(kind, [&](Case& c) { c.fill = fill; });
    add("full", [](Case& c) { c.options = {}, c.scales = HeadScales::number; });
    add("fast_accumulate", [](Case& c) { c.options.fast_accumulate = true; });
    add("paged_prefill", [](Case& c) { use_cache(c, {1100, 2777}, 16); });
    add("prefill_in_pages_of_24", [](Case& c) { use_cache(c, {1100, 2777}, 24); });
    add("packed", [](Case& c) { pack_random(c, 40, 700), c.heads = 4; });
    add("all_options", [](Case& c) {
      c.mask = {.axes = "qk"}, c.slopes = Slopes::per_head, c.sinks = fp32, c.options.softcap = 4,
      c.options.window.left = 700;
    });
  }
}

}  // namespace

void add_large_serving_cases(std::vector<AttentionCase>& cases) {
  for (const auto add : {add_sizes, add_rows, add_page_loads, add_options, add_head_sizes, add_types}) add(cases);
}

}  // namespace tilery
