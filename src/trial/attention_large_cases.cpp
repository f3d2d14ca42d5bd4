// The selftest's attention that fills a GPU.
#include "trial/attention_case_list.h"

namespace tilery {
namespace {

using Case = AttentionCase;

/// Several waves of tiles.
Case base() {
  return {.batch = 3,
          .seq_q = 1100,
          .seq_kv = 1333,
          .heads = 16,
          .kv_heads = 4,
          .dim = 128,
          .options = {.causal = Causal::bottom_right}};
}

void add_head_sizes(std::vector<Case>& cases) {
  for (const HeadSizes& sizes : head_sizes) {
    Case test = base();
    sizes.apply(test);
    if (sizes.dim > 256) test.batch = 2, test.kv_heads = 1;
    const AttentionVariations add(cases, "large/attention/" + sizes.name(), test);
    add("_causal", [](Case&) {});
    add("_full", [](Case& c) { c.options = {}; });
  }
}

void add_options(std::vector<Case>& cases) {
  const AttentionVariations add(cases, "large/attention/", base());
  for (const auto& [kind, fill] : attention_fills) add(kind, [&](Case& c) { c.fill = fill; });
  add("huge", [](Case& c) { c.options.scale = 1e9F; });
  add("heads_first", [](Case& c) { c.q = c.k = c.v = c.out = heads_first, c.kv_heads = c.heads; });
  add("window_and_sinks", [](Case& c) { c.options.window.left = 128, c.sinks = bf16; });
  add("softcap", [](Case& c) { c.options.softcap = 30, c.fill = AttentionFill::peaked; });
  add("alibi", [](Case& c) { c.slopes = Slopes::per_sequence; });
  add("boolean_mask", [](Case& c) { c.mask = {.axes = "bqk"}; });
  add("transposed_mask", [](Case& c) { c.mask = {.axes = "qk", .storage = {.column_major = true}}; });
  add("bf16_mask", [](Case& c) { c.options = {}, c.mask = {.type = bf16, .axes = "qk"}; });
  add("fp32_mask", [](Case& c) { c.options = {}, c.mask = {.type = fp32, .axes = "qk"}; });
  add("fast_accumulate", [](Case& c) { c.type = fp16, c.options.fast_accumulate = true; });
  add("odd_pointers", [](Case& c) { c.q = c.k = c.v = c.out = {.offset = 1}; });
  add("7_sms", [](Case& c) { c.options.sm_limit = 7; });
}

void add_sizes(std::vector<Case>& cases) {
  constexpr std::int64_t long_context = 1 << 17;
  Case test = base();
  test.batch = test.kv_heads = 1;
  test.heads = 2;
  const AttentionVariations add(cases, "large/attention/", test);
  add("128k_tokens", [](Case& c) { c.seq_q = c.seq_kv = long_context, c.heads = 1; });
  add("128k_keys_flat", [](Case& c) { c.seq_q = 20, c.seq_kv = long_context, c.fill = AttentionFill::flat; });
  add("128k_keys_of_ones", [](Case& c) { c.seq_q = 2, c.seq_kv = long_context, c.fill = AttentionFill::ones; });
  add("70000_batches", [](Case& c) { c.batch = 70000, c.seq_q = 2, c.seq_kv = 3, c.heads = 1, c.dim = 8; });
  add("5000_sequences", [](Case& c) { pack_random(c, 5000, 40), c.dim = 64; });
  add("long_sequences", [](Case& c) { pack_random(c, 40, 1500), c.heads = 4; });
  add("long_sequences_full", [](Case& c) { pack_random(c, 40, 1500), c.options = {}, c.fill = AttentionFill::flat; });
  // Padding takes the offsets that far, so that there is little to compute.
  add("batch_past_2_31", [](Case& c) {
    c.batch = 2, c.seq_q = c.seq_kv = 300, c.fused_qkv = true;
    c.q = {.batch_padding = 1LL << 31, .inner_batch_axes = 1};
  });
  add("tokens_past_2_31", [](Case& c) {
    pack(c, {250, 20}, {250, 20}), c.fused_qkv = true;
    c.q = c.out = {.batch_padding = 1 << 23};
  });
}

}  // namespace

void add_large_attention_cases(std::vector<AttentionCase>& cases) {
  add_sizes(cases);  // The slowest start first.
  add_head_sizes(cases);
  add_options(cases);
}

}  // namespace tilery
