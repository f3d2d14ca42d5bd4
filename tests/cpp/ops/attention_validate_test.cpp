#include "ops/attention_fixture.h"
#include "reference/host_matrix.h"

namespace tilery {
namespace {

using reference::HostMatrix;

using Call = AttentionArguments;

class AttentionValidation : public OnAttentionGpu {
 protected:
  Call alike(const Dims& shape, DType dtype = bf16) {
    return {tensor(shape, dtype), tensor(shape, dtype), tensor(shape, dtype), tensor(shape, dtype)};
  }
  Call valid() { return {tensor({2, 5, 4, 16}), tensor({2, 7, 2, 16}), tensor({2, 7, 2, 8}), tensor({2, 5, 4, 8})}; }
  Call packed(const Dims& shape = {9, 4, 16}, std::int64_t sequences = 3) {
    Call call = alike(shape);
    call.options.cu_seqlens_q = call.options.cu_seqlens_k = tensor({sequences + 1}, DType::int32);
    return call;
  }
};

TEST_F(AttentionValidation, BadInputIsNamedAndNothingIsLaunched) {
  const Refusal cases[] = {
      {"`q` (bf16 [5, 4, 16]) must be [batch, seq, heads, dim]", [&](Call& c) { c.q = tensor({5, 4, 16}); }},
      {"`q` (uint8 [2, 5, 4, 16]) must be bf16 or fp16", [](Call& c) { c.q.dtype = DType::uint8; }},
      {"`k` holds bool", [](Call& c) { c.k.dtype = DType::boolean; }},
      {"and `v` (fp16 [2, 7, 2, 8]) have different types", [](Call& c) { c.v.dtype = fp16; }},
      {"where inputs must be bf16 or fp16", [&](Call& c) { c = alike({1, 1, 1, 8}, fp32); }},
      {"different batch sizes", [](Call& c) { c.k.shape[0] = 1; }},
      {"different head sizes", [](Call& c) { c.k.shape[3] = 8; }},
      {"the same tokens and heads", [](Call& c) { c.v.shape[1] = 6; }},
      {"the same tokens and heads", [](Call& c) { c.v.shape[2] = 1; }},
      {"has 3 heads, which must be a multiple of the 2", [](Call& c) { c.q.shape[2] = 3; }},
      {"must be a multiple of the 0", [](Call& c) { c.k.shape[2] = c.v.shape[2] = 0; }},
      {"a head size of 0", [](Call& c) { c.v.shape[3] = 0; }},
      {"a head size of 577, but a GPU takes at most 576", [&](Call& c) { c = alike({1, 1, 1, 577}); }},
      {"`v` (bf16 [1, 1, 1, 513]) has a head size of 513", [&](Call& c) { c = alike({1, 1, 1, 513}); }},
      {"has 536870913 tokens", [&](Call& c) { c = alike({1, (1 << 29) + 1, 1, 1}); }},
      {"tiles of 64 queries", [&](Call& c) { c = alike({(1 << 20) + 1, 1, 1 << 10, 1}); }},
      {"`out` (bf16 [2, 5, 4, 16]) must be bf16 [2, 5, 4, 8]", [](Call& c) { c.out.shape[3] = 16; }},
      {"`out` (fp32 [2, 5, 4, 8]) must be bf16", [](Call& c) { c.out.dtype = fp32; }},
      {"read-only", [](Call& c) { c.out.writable = false; }},
      {"some of its elements overlap", [](Call& c) { c.out.strides[0] = 0; }},
      {"overlaps `q`", [](Call& c) { c.out.data = c.q.data; }},
      {"must be fp32 [2, 4, 5]", [&](Call& c) { c.options.lse = tensor({2, 5, 4}, fp32); }},
      {"overlaps `out`", [](Call& c) { c.options.lse = TensorView(c.out.data, fp32, {2, 4, 5}, c.q.device); }},
      {"overlaps `v`", [](Call& c) { c.options.lse = TensorView(c.v.data, fp32, {2, 4, 5}, c.q.device); }},
      {"`k` (bf16 [2, 7, 2, 16]) is on cpu", [](Call& c) { c.k.device = Device::cpu(); }},
      {"`sinks` (fp32 [4]) is on cpu", [](Call& c) { c.options.sinks = TensorView(address(999), fp32, {4}); }},
      {"multiple of its 2 bytes", [](Call& c) { c.v.data = address(999) + 1; }},
      {"`mask` (bool [7, 5]) does not broadcast", [&](Call& c) { c.options.mask = tensor({7, 5}, DType::boolean); }},
      {"does not broadcast", [&](Call& c) { c.options.mask = tensor({1, 2, 4, 5, 7}); }},
      {"`mask` (uint8 [7]) must be bool", [&](Call& c) { c.options.mask = tensor({7}, DType::uint8); }},
      {"`mask` (fp64 [7]) is meant for a GPU", [&](Call& c) { c.options.mask = tensor({7}, fp64); }},
      {"`alibi_slopes` (bf16 [4]) must be fp32", [&](Call& c) { c.options.alibi_slopes = tensor({4}); }},
      {"the shape [4] or [2, 4]", [&](Call& c) { c.options.alibi_slopes = tensor({2, 1}, fp32); }},
      {"`sinks` (bf16 [2]) must have the shape [4]", [&](Call& c) { c.options.sinks = tensor({2}); }},
      {"`sinks` (int32 [4]) must be bf16", [&](Call& c) { c.options.sinks = tensor({4}, DType::int32); }},
      {"`scale` is nan", [](Call& c) { c.options.scale = reference::nan; }},
      {"`softcap` is -1", [](Call& c) { c.options.softcap = -1; }},
      {"`softcap` is inf", [](Call& c) { c.options.softcap = reference::infinity; }},
      {"the right side of `window` is -1", [](Call& c) { c.options.window.right = -1; }},
      {"`causal` has the unknown code 3", [](Call& c) { c.options.causal = Causal{3}; }},
      {"`sm_limit` is 0", [](Call& c) { c.options.sm_limit = 0; }},
      {"its address is null", [](Call& c) { c.options.workspace.bytes = 64; }},
      {"`workspace` overlaps `k`", [](Call& c) { c.options.workspace = {c.k.data, 64}; }},
      {"must be [tokens, heads, dim]", [&](Call& c) { c.options = packed().options; }},
      {"`cu_seqlens_k` is given without", [&](Call& c) { c = packed(), c.options.cu_seqlens_q.reset(); }},
      {"must be int32", [&](Call& c) { c = packed(), c.options.cu_seqlens_k->dtype = DType::int64; }},
      {"must be a vector", [&](Call& c) { c = packed(), c.options.cu_seqlens_q->shape[0] = 0; }},
      {"differ in length", [&](Call& c) { c = packed(), c.options.cu_seqlens_q->shape[0] = 3; }},
      {"packed sequences take no mask", [&](Call& c) { c = packed(), c.options.mask = tensor({9, 9}); }},
  };
  expect_refusals(valid(), cases);
}

TEST_F(AttentionValidation, BroadcastAxesGetAStrideOfZero) {
  Call call = valid();
  call.options.mask = tensor({4, 1, 7}, DType::boolean);
  call.options.alibi_slopes = tensor({4}, fp32);
  const AttentionOperands operands = operands_of(call);
  EXPECT_EQ(operands.mask->shape, (Dims{2, 4, 5, 7}));
  EXPECT_EQ(operands.mask->strides, (Dims{0, 7, 0, 1}));
  EXPECT_EQ(operands.alibi_slopes->shape, (Dims{2, 4}));
  EXPECT_EQ(operands.alibi_slopes->strides, (Dims{0, 1}));
}

TEST_F(AttentionValidation, OptionsAreSettled) {
  Call call = valid();
  call.options = {.causal = Causal::top_left, .window = {1LL << 40, 9}, .softcap = 0, .fast_accumulate = true};
  const AttentionOperands operands = operands_of(call);
  EXPECT_EQ(operands.scale, 0.25F);
  EXPECT_EQ(operands.left, max_attention_tokens);
  EXPECT_EQ(operands.right, 0);
  EXPECT_FALSE(operands.fast_accumulate);
  call.q.dtype = call.k.dtype = call.v.dtype = call.out.dtype = fp16;
  EXPECT_TRUE(operands_of(call).fast_accumulate);
}

TEST_F(AttentionValidation, SumsAreFp16OnlyWhereAQuerySeesFewKeys) {
  struct Row {
    std::int64_t keys;
    Window window;
    Causal causal;
    bool is_fp16;
  };
  for (const auto& [keys, window, causal, is_fp16] : {Row{2048, {}, Causal::none, true},
                                                      {2049, {}, Causal::bottom_right, false},
                                                      {9000, {2000, 47}, Causal::none, true},
                                                      {9000, {2000, 48}, Causal::none, false},
                                                      {9000, {.left = 2047}, Causal::top_left, true},
                                                      {9000, {.left = 5}, Causal::none, false}}) {
    for (Call call : {alike({3, keys, 1, 8}), packed({keys, 1, 8})}) {
      call.q.dtype = call.k.dtype = call.v.dtype = call.out.dtype = fp16;
      call.options.window = window;
      call.options.causal = causal;
      call.options.fast_accumulate = true;
      EXPECT_EQ(operands_of(call).fast_accumulate, is_fp16) << keys << " keys, left " << window.left.value_or(-1);
    }
  }
}

TEST_F(AttentionValidation, ManyPackedSequencesShareTheirTokens) {
  const AttentionOperands operands = operands_of(packed({1 << 20, 32, 8}, 10000));
  EXPECT_EQ(operands.q.shape, (Dims{1, 1 << 20, 32, 8}));
  EXPECT_EQ(operands.sequences(), 10000);
}

TEST_F(AttentionValidation, AnEmptyResultLoadsNoKernel) {
  alike({0, 5, 4, 16})();
  EXPECT_TRUE(driver->loads.empty());
}

TEST(AttentionOnTheCpu, NamesTheFirstBadBoundaryAndWritesNothing) {
  HostMatrix x(fp32, {4, 1, 1}, {1, 2, 3, 4});
  HostMatrix out(fp32, {4, 1, 1});
  const std::array good{0, 2, 4};
  const std::pair<std::array<int, 3>, std::string> cases[] = {
      {{-1, 2, 9}, "`cu_seqlens_k[0]` is -1, but must not be negative"},
      {{0, 3, 2}, "`cu_seqlens_k[2]` is 2, but must not be less than the 3"},
      {{0, 5, 1}, "`cu_seqlens_k[1]` is 5, but `k` has only 4 tokens"}};
  for (const auto& [bad, message] : cases) {
    const AttentionOptions options{.cu_seqlens_q = TensorView(good.data(), DType::int32, {3}),
                                   .cu_seqlens_k = TensorView(bad.data(), DType::int32, {3})};
    EXPECT_THAT((Call{x.view(), x.view(), x.view(), out.view(), options}), is_refused_with(message));
  }
  EXPECT_THAT(out.values(), testing::Each(0));
}

TEST(AttentionOnTheCpu, RefusesWhatOnlyAGpuCouldHonour) {
  HostMatrix x(fp32, {1, 1, 1, 1});
  HostMatrix out(fp32, {1, 1, 1, 1});
  EXPECT_THAT((Call{x.view(), x.view(), x.view(), out.view(), {.sm_limit = 4}}),
              is_refused_with("attention: `sm_limit` applies to GPU kernels"));
}

}  // namespace
}  // namespace tilery
