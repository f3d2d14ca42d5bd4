// Refusals that concern caches, new tokens and 8-bit types.
#include "ops/attention_fixture.h"
#include "reference/host_matrix.h"

namespace tilery {
namespace {

using Call = AttentionArguments;
using DType::e4m3, DType::e5m2, DType::int32, DType::int8;
using reference::HostMatrix;

class CacheValidation : public OnAttentionGpu {
 protected:
  Call contiguous() {
    return {tensor({2, 3, 4, 16}),
            tensor({2, 9, 2, 16}),
            tensor({2, 9, 2, 8}),
            tensor({2, 3, 4, 8}),
            {.cache_seqlens = tensor({2}, int32)}};
  }
  Call paged() {
    Call call = contiguous();
    call.k.shape[0] = call.v.shape[0] = 5;
    call.options.page_table = tensor({2, 3}, int32);
    return call;
  }
  Call appending() {
    Call call = contiguous();
    call.options.new_k = tensor({2, 3, 2, 16});
    call.options.new_v = tensor({2, 3, 2, 8});
    call.options.rotary = {tensor({8, 4}), tensor({8, 4})};
    return call;
  }
  void pack(Call& c) {
    c.q = tensor({6, 4, 16}), c.out = tensor({6, 4, 8}), c.options.cu_seqlens_q = tensor({3}, int32);
    if (c.options.new_k) c.options.new_k = tensor({6, 2, 16}), c.options.new_v = tensor({6, 2, 8});
  }
  static TensorView first_columns(TensorView view) {
    view.shape[-1] = 8;
    return view;
  }
};

TEST_F(CacheValidation, BadLengthsAndPagesAreNamed) {
  const Refusal of_lengths[] = {
      {"`cache_seqlens` is -1, but must not be negative", [](Call& c) { c.options.cache_seqlens = -1; }},
      {"`cache_seqlens` is 10, but a sequence has room for only 9", [](Call& c) { c.options.cache_seqlens = 10; }},
      {"must be int32. Convert", [&](Call& c) { c.options.cache_seqlens = tensor({2}, DType::int64); }},
      {"`cache_seqlens` (int32 [3]) must be int32 [2]", [&](Call& c) { c.options.cache_seqlens = tensor({3}, int32); }},
      {"`cache_seqlens` (int32 [2]) is on cpu",
       [](Call& c) { c.options.cache_seqlens = TensorView(address(999), int32, {2}); }},
      {"describe a cache with", [&](Call& c) { pack(c), c.options.cache_seqlens.reset(); }},
      {"must have a batch of 2", [&](Call& c) { pack(c), c.v.shape[0] = 3; }},
      {"since `cu_seqlens_k` is given", [&](Call& c) { pack(c), c.options.cu_seqlens_k = c.options.cu_seqlens_q; }},
  };
  expect_refusals(contiguous(), of_lengths);
  const Refusal of_pages[] = {
      {"must be [pages, page size, heads, dim]", [&](Call& c) { c.k = tensor({45, 2, 16}); }},
      {"the same number of pages", [](Call& c) { c.v.shape[0] = 4; }},
      {"a page size of 0", [](Call& c) { c.k.shape[1] = c.v.shape[1] = 0; }},
      {"more than 536870912 pages", [](Call& c) { c.k.shape[0] = c.v.shape[0] = 1 << 30; }},
      {"`page_table` (fp32 [2, 3]) must be int32", [](Call& c) { c.options.page_table->dtype = fp32; }},
      {"with a batch of 2", [](Call& c) { c.options.page_table->shape[0] = 1; }},
      {"room for more than 536870912", [](Call& c) { c.options.page_table->shape[1] = 1 << 26; }},
      {"room for only 27", [](Call& c) { c.options.cache_seqlens = 28; }},
      {"which is [2, 4, 3, 27]", [&](Call& c) { c.options.mask = tensor({9}); }},
      {"overlaps `page_table`", [](Call& c) { c.options.page_table->data = c.out.data; }},
  };
  expect_refusals(paged(), of_pages);
}

TEST_F(CacheValidation, BadNewTokensAreNamed) {
  const Refusal cases[] = {
      {"`new_k` is given without `cache_seqlens`", [](Call& c) { c.options.cache_seqlens.reset(); }},
      {"`new_k` is given without `new_v`", [](Call& c) { c.options.new_v.reset(); }},
      {"`new_v` is given without `new_k`", [](Call& c) { c.options.new_k.reset(); }},
      {"`rotary_cos` is given without `new_k`", [](Call& c) { c.options.new_k = c.options.new_v = std::nullopt; }},
      {"must be bf16, as `k` is. Convert", [](Call& c) { c.options.new_k->dtype = fp16; }},
      {"must be int8, as `k` is, or bf16 or fp16",
       [](Call& c) { c.k.dtype = c.v.dtype = int8, c.options.new_k->dtype = e4m3; }},
      {"must be [2, tokens, 2, 16]", [](Call& c) { c.options.new_k->shape[2] = 4; }},
      {"must be [2, tokens, 2, 16]", [](Call& c) { c.options.new_k->shape[0] = 1; }},
      {"`new_v` (bf16 [2, 2, 2, 8]) must be bf16 [2, 3, 2, 8]", [](Call& c) { c.options.new_v->shape[1] = 2; }},
      {"is 7 and `new_k` adds 3", [](Call& c) { c.options.cache_seqlens = 7; }},
      {"reaches position 8, but `rotary_cos` (bf16 [8, 4])", [](Call& c) { c.options.cache_seqlens = 6; }},
      {"`k` (bf16 [2, 9, 2, 16]) is read-only", [](Call& c) { c.k.writable = false; }},
      {"some of its elements overlap", [](Call& c) { c.v.strides[0] = 0; }},
      {"overlaps `q`", [](Call& c) { c.q.data = c.v.data; }},
      {"overlaps `new_k`", [](Call& c) { c.options.new_k->data = c.k.data; }},
      {"overlaps `v`", [](Call& c) { c.v.data = c.k.data; }},
      {"Leave `new_v` unset", [](Call& c) { c.v = first_columns(c.k); }},
      {"`rotary_cos` is given with `new_v`",
       [](Call& c) { c.v = first_columns(c.k), c.options.new_v = first_columns(*c.options.new_k); }},
      {"`new_k` (bf16 [2, 3, 2, 16]) has a batch axis, but `cu_seqlens_q` is given",
       [&](Call& c) { pack(c), c.options.new_k = tensor({2, 3, 2, 16}); }},
      {"`cu_seqlens_new` is given without `cu_seqlens_q`",
       [&](Call& c) { c.options.cu_seqlens_new = tensor({3}, int32); }},
      {"must be int32 [3]", [&](Call& c) { pack(c), c.options.cu_seqlens_new = tensor({4}, int32); }},
      {"must have the 5 tokens of `q`", [&](Call& c) { pack(c), c.q.shape[0] = c.out.shape[0] = 5; }},
      {"`new_k` is given with `cu_seqlens_k`",
       [&](Call& c) {
         pack(c), c.options.cu_seqlens_k = c.options.cu_seqlens_q, c.options.page_table = tensor({2, 1}, int32);
       }},
      {"at most 8 pairs in a head of 16", [](Call& c) { c.options.rotary->cos.shape[1] = 9; }},
      {"at least one of each", [](Call& c) { c.options.rotary->cos.shape[0] = 0; }},
      {"`rotary_cos` (int32 [8, 4]) must be bf16", [](Call& c) { c.options.rotary->cos.dtype = int32; }},
      {"`rotary_sin` (fp32 [8, 4]) must be bf16 [8, 4]", [](Call& c) { c.options.rotary->sin.dtype = fp32; }},
      {"but `q` is e4m3", [](Call& c) { c.q.dtype = c.k.dtype = c.v.dtype = e4m3; }},
      {"but `new_k` is int8",
       [](Call& c) { c.k.dtype = c.v.dtype = c.options.new_k->dtype = c.options.new_v->dtype = int8; }},
  };
  expect_refusals(appending(), cases);
}

TEST_F(CacheValidation, KeysAndValuesMayInterleaveOrShareTheirColumns) {
  Call call = appending();
  const TensorView both = tensor({2, 9, 2, 24});
  call.k.strides = call.v.strides = both.strides;
  call.v.data = static_cast<char*>(call.k.data) + 32;
  EXPECT_TRUE(operands_of(call).new_v);
  call.v = first_columns(call.k);
  call.options.new_v = first_columns(*call.options.new_k);
  const std::optional<Rotary> rotary = std::exchange(call.options.rotary, std::nullopt);
  EXPECT_FALSE(operands_of(call).new_v);
  call.options.new_v.reset();
  call.options.rotary = rotary;
  EXPECT_TRUE(operands_of(call).is_latent());
}

TEST_F(CacheValidation, OnlyALatentCacheTakesAMissingScaleFromTheOther) {
  Call call = contiguous();
  call.k.dtype = call.v.dtype = e4m3;
  call.options.k_scale = 3.0F;
  EXPECT_EQ(operands_of(call).v_scale.value, 1);
  call.v = first_columns(call.k);
  EXPECT_EQ(operands_of(call).v_scale.value, 3);
  call.options.v_scale = 5.0F;
  EXPECT_EQ(operands_of(call).k_scale.value, 3);
  EXPECT_EQ(operands_of(call).v_scale.value, 5);
  call.options.k_scale.reset();
  EXPECT_EQ(operands_of(call).k_scale.value, 5);
}

TEST_F(CacheValidation, ALatentCacheQuantizesWithOneScale) {
  Call call = contiguous();
  call.k.dtype = e4m3, call.v = first_columns(call.k);
  call.options.new_k = tensor({2, 3, 2, 16});
  call.options.k_scale = call.options.v_scale = 3.0F;
  const std::string message = "`k_scale` and `v_scale` are not the same";
  const Refusal of_numbers[] = {{message, [](Call& c) { c.options.v_scale = 1.0F; }},
                                {message, [&](Call& c) { c.options.v_scale = tensor({2}, fp32); }}};
  expect_refusals(call, of_numbers);
  call.options.k_scale = call.options.v_scale = tensor({2}, fp32);
  const Refusal of_tensors[] = {{message, [](Call& c) { c.options.k_scale = 1.0F; }},
                                {message, [&](Call& c) { c.options.v_scale = tensor({2}, fp32); }},
                                {message, [](Call& c) { std::get<TensorView>(*c.options.v_scale).strides[0] = 0; }}};
  expect_refusals(call, of_tensors);
  call.options.v_scale = 1.0F, call.options.new_k->dtype = e4m3;
  EXPECT_NO_THROW(operands_of(call));
}

TEST_F(CacheValidation, EachTypeOfQTakesItsOwnCachesAndResults) {
  struct Row {
    DType q;
    std::vector<DType> caches;
    std::vector<DType> results;
  };
  const Row rows[] = {{bf16, {bf16, e4m3, e5m2, int8}, {bf16, e4m3, e5m2, int8}},
                      {fp16, {fp16, e4m3, e5m2, int8}, {fp16, e4m3, e5m2, int8}},
                      {e4m3, {e4m3, e5m2}, {bf16, fp16, e4m3, e5m2, int8}},
                      {e5m2, {e4m3, e5m2}, {bf16, fp16, e4m3, e5m2, int8}},
                      {int8, {int8}, {bf16, fp16, e4m3, e5m2, int8}}};
  constexpr std::array types{bf16, fp16, fp32, e4m3, e5m2, int8, DType::uint8};
  Call call = contiguous();
  for (const auto& [q, caches, results] : rows) {
    for (std::size_t pair = 0; pair < types.size() * types.size(); ++pair) {
      call.q.dtype = q, call.k.dtype = call.v.dtype = types[pair % types.size()],
      call.out.dtype = types[pair / types.size()];
      if (std::ranges::count(caches, call.k.dtype) * std::ranges::count(results, call.out.dtype) > 0) {
        EXPECT_NO_THROW(operands_of(call));
      } else {
        EXPECT_THROW(operands_of(call), InvalidArgument);
      }
    }
  }
}

TEST_F(CacheValidation, BadScalesAreNamed) {
  Call call = contiguous();
  call.k.dtype = call.v.dtype = call.out.dtype = e4m3;
  const Refusal cases[] = {
      {"`q_scale` is given, but `q` is bf16", [](Call& c) { c.options.q_scale = 1.0F; }},
      {"`k_scale` is -1", [](Call& c) { c.options.k_scale = -1.0F; }},
      {"`out_scale` is inf", [](Call& c) { c.options.out_scale = HUGE_VALF; }},
      {"`v_scale` (bf16 [2]) must be fp32", [&](Call& c) { c.options.v_scale = tensor({2}); }},
      {"which is [2, 2]. Give", [&](Call& c) { c.options.k_scale = tensor({4}, fp32); }},
      {"or to [batch, heads], which is [2, 4]", [&](Call& c) { c.options.out_scale = tensor({3}, fp32); }},
      {"overlaps `v_scale`", [](Call& c) { c.options.v_scale = TensorView(c.out.data, fp32, {}, c.q.device); }},
  };
  expect_refusals(call, cases);
}

TEST_F(CacheValidation, SumsAreFp16OnlyIfTheCacheIsShortAndBitsMayVary) {
  struct Row {
    DType cache;
    std::int64_t columns;
    bool batch_invariant;
    bool is_fp16;
  };
  for (const auto& [cache, columns, batch_invariant, is_fp16] : {Row{e4m3, 227, false, true},
                                                                 {e4m3, 228, false, false},
                                                                 {int8, 3, false, true},
                                                                 {int8, 3, true, false},
                                                                 {e5m2, 3, false, false}}) {
    Call call = paged();
    call.k.dtype = call.v.dtype = cache;
    call.options.page_table = tensor({2, columns}, int32);
    call.options.fast_accumulate = true;
    call.options.batch_invariant = batch_invariant;
    EXPECT_EQ(operands_of(call).fast_accumulate, is_fp16) << columns;
  }
}

/// Two sequences of up to three pages of 2, each of which gains a token.
struct Contents {
  void operator()() {
    const auto view = [](auto& values, const Dims& shape) { return TensorView(values.data(), int32, shape); };
    attention(q.view(), k.view(), k.view(), out.view(),
              {.window = {.left = left},
               .cache_seqlens = view(lengths, {2}),
               .page_table = view(table, {2, 3}),
               .new_k = q.view(),
               .rotary = Rotary{angles.view({positions, 1}, {1, 1}), angles.view({positions, 1}, {1, 1})},
               .k_scale = TensorView(scales.data(), fp32, {2, 1})});
  }

  std::array<int, 2> lengths{1, 4};
  std::array<int, 6> table{0, -1, 99, 1, 2, 3};
  std::array<float, 2> scales{1, 1};
  std::int64_t positions = 5;
  std::int64_t left = 9;
  HostMatrix q{bf16, {2, 1, 1, 2}, {1, 2, 3, 4}};
  HostMatrix angles{fp32, {5, 1}, std::vector(5, 1.0)};
  HostMatrix k{e4m3, {4, 2, 1, 2}};
  HostMatrix out{bf16, {2, 1, 1, 2}};
};

TEST(CacheContents, TheFirstBadOneIsNamedAndNothingIsWritten) {
  const std::pair<std::string, std::function<void(Contents&)>> cases[] = {
      {"`cache_seqlens[0]` is -1, but must not be negative", [](Contents& c) { c.lengths = {-1, -2}; }},
      {"`cache_seqlens[1]` is 6 and `new_k` adds 1, but sequence 1 has room for only 6",
       [](Contents& c) { c.lengths[1] = 6; }},
      {"`page_table[0, 1]` is -1", [](Contents& c) { c.lengths[0] = 2; }},
      {"`page_table[1, 0]` is 4, but must be at least 0 and below the 4 pages", [](Contents& c) { c.table[3] = 4; }},
      {"`page_table[1, 1]` is -5", [](Contents& c) { c.table[3] = c.table[4] = -5, c.left = 1; }},
      {"sequence 1 reaches position 4", [](Contents& c) { c.positions = 4; }},
      {"`k_scale` is -2 for head 0 of sequence 1", [](Contents& c) { c.scales[1] = -2; }},
      {"`k_scale` is nan", [](Contents& c) { c.scales[0] = NAN; }},
  };
  for (const auto& [message, spoil] : cases) {
    Contents call;
    spoil(call);
    EXPECT_THAT([&] { call(); }, is_refused_with(message));
    EXPECT_THAT(call.k.values(), testing::Each(0));
    EXPECT_THAT(call.out.values(), testing::Each(0));
  }
}

TEST(CacheContents, PagesPastTheEndOrBeforeTheWindowAreNotLookedAt) {
  Contents call;
  call.left = 2;
  call.table[3] = -1;
  call();
  EXPECT_THAT(call.k.values(), testing::Contains(7));
}

TEST(CacheContents, BoundariesMustFitThePageTable) {
  HostMatrix x(fp32, {1, 2, 1, 1});
  HostMatrix out(fp32, {1, 1, 1});
  const std::array of_q{0, 1};
  const std::array of_k{10, 13};
  const int page = 0;
  const AttentionOptions options{.cu_seqlens_q = TensorView(of_q.data(), int32, {2}),
                                 .cu_seqlens_k = TensorView(of_k.data(), int32, {2}),
                                 .page_table = TensorView(&page, int32, {1, 1})};
  EXPECT_THAT((Call{x.view({1, 1, 1}, {1, 1, 1}), x.view(), x.view(), out.view(), options}),
              is_refused_with("gives sequence 0 a length of 3, but `page_table` has room for only 2"));
}

TEST(CacheContents, LengthsMayOnlyShortenPackedKeys) {
  HostMatrix x(fp32, {3, 1, 1});
  HostMatrix out(fp32, {3, 1, 1});
  const std::array boundaries{0, 2, 3};
  const TensorView packed(boundaries.data(), int32, {3});
  Call call{x.view(), x.view(), x.view(), out.view(), {.cu_seqlens_q = packed, .cu_seqlens_k = packed}};
  call.options.cache_seqlens = 2;
  EXPECT_THAT(call, is_refused_with("is 2, but `cu_seqlens_k` gives sequence 1 only 1 tokens. Lower it"));
  call.options.cache_seqlens = 4;
  EXPECT_THAT(call, is_refused_with("is 4, but no sequence of `cu_seqlens_k` can have more than 3 tokens. Lower it"));
}

}  // namespace
}  // namespace tilery
