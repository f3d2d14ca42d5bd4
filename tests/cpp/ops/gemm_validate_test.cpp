#include <functional>
#include <vector>

#include "ops/gemm_call.h"
#include "ops/gemm_validate.h"
#include "ops/gpu_fixture.h"
#include "refusal.h"

namespace tilery {
namespace {

using test::Call;

class Validation : public OnRecordedGpu {
 protected:
  Call valid() { return {.a = tensor({16, 32}), .b = tensor({32, 24}), .d = tensor({16, 24})}; }
};

TEST_F(Validation, BadInputIsNamedAndNothingIsLaunched) {
  constexpr std::int64_t huge = std::int64_t{1} << 31;
  const std::pair<std::string, std::function<void(Call&)>> cases[] = {
      {"`a` (bf16 [16, 32]) has 32 columns, but `b` (bf16 [31, 24]) has 31 rows",
       [&](Call& c) { c.b = tensor({31, 24}); }},
      {"pass a weight of shape [N, K] transposed", [&](Call& c) { c.b = tensor({24, 32}); }},
      {"`a` (bf16 []) is a scalar", [&](Call& c) { c.a = tensor({}); }},
      {"do not broadcast: 2 against 3", [&](Call& c) { c = {tensor({2, 16, 32}), tensor({3, 32, 24}), c.d}; }},
      {"`out` (bf16 [24, 16]) must have the shape [16, 24]", [&](Call& c) { c.d = tensor({24, 16}); }},
      {"different types", [](Call& c) { c.b.dtype = fp16; }},
      {"inputs must be bf16 or fp16", [](Call& c) { c.a.dtype = fp64, c.b.dtype = DType::e4m3; }},
      {"beside fp64 inputs it must be fp64 too", [](Call& c) { c.a.dtype = c.b.dtype = fp64; }},
      {"or both be fp32", [](Call& c) { c.a.dtype = fp32, c.b.dtype = DType::e4m3; }},
      {"`out` (fp64 [16, 24]) is meant for a GPU, where it must be bf16, fp16 or fp32",
       [](Call& c) { c.d.dtype = fp64; }},
      {"unknown type code 99", [](Call& c) { c.d.dtype = DType{99}; }},
      {"`b` (bf16 [32, 24]) is on cpu, but `a` is on cuda:0", [](Call& c) { c.b.device = Device::cpu(); }},
      {"`out` (bf16 [16, 24]) is on cuda:1", [](Call& c) { c.d.device = Device::cuda(1); }},
      {"`bias` (bf16 [24]) is on cpu", [](Call& c) { c.options.bias = TensorView{address(99), bf16, {24}}; }},
      {"negative size", [&](Call& c) { c.a = tensor({-16, 32}); }},
      {"Give one for each axis", [](Call& c) { c.a.strides = {1}; }},
      {"address is null", [](Call& c) { c.a.data = nullptr; }},
      {"multiple of its 2 bytes", [&](Call& c) { c.a = strided({16, 32}, {32, 1}, 1); }},
      {"read-only", [](Call& c) { c.d.writable = false; }},
      {"some of its elements overlap", [](Call& c) { c.d.strides = {0, 1}; }},
      {"overlaps `a`", [](Call& c) { c.d.data = c.a.data; }},
      {"overlaps `b`", [](Call& c) { c.d.data = static_cast<char*>(c.b.data) + 1534; }},
      {"overlaps `bias`", [](Call& c) { c.options.bias = TensorView{c.d.data, bf16, {24}, c.d.device}; }},
      {"the very same view", [](Call& c) { c.options.c = TensorView{c.d.data, bf16, {24}, c.d.device}; }},
      {"`workspace` overlaps `out`", [](Call& c) { c.options.workspace = {c.d.data, 64}; }},
      {"`c` (bf16 [16]) does not broadcast", [&](Call& c) { c.options.c = tensor({16}); }},
      {"`c` (bf16 [2, 16, 24]) does not broadcast", [&](Call& c) { c.options.c = tensor({2, 16, 24}); }},
      {"`beta` is 2, but there is no `c`", [](Call& c) { c.options.beta = 2; }},
      {"`bias` (bf16 [16]) must have the shape [24]", [&](Call& c) { c.options.bias = tensor({16}); }},
      {"`activation` has the unknown code 9", [](Call& c) { c.options.activation = Activation{9}; }},
      {"`alpha` is 1e+300", [](Call& c) { c.options.alpha = 1e300; }},
      {"`alpha` is 1e-50", [](Call& c) { c.options.alpha = 1e-50; }},
      {"its address is null. Pass memory", [](Call& c) { c.options.workspace.bytes = 64; }},
      {"`tile` is 96x96", [](Call& c) { c.choices.tile = {96, 96}; }},
      {"cannot fit in memory", [&](Call& c) { c.a = tensor({huge * huge, 32}); }},
      {"takes 128 GiB, which cannot fit in the 80 GiB",
       [&](Call& c) { c = {tensor({1 << 18, 8}), tensor({8, 1 << 18}), tensor({1 << 18, 1 << 18})}; }},
      {"K is 2147483648, but at most 2147479552", [&](Call& c) { c = {tensor({huge}), tensor({huge}), tensor({})}; }},
      {"`workspace` holds 16 bytes",
       [&](Call& c) {
         c.a = strided({16, 32}, {33, 1});
         c.options.workspace = {address(99), 16};
       }},
  };
  for (const auto& [message, spoil] : cases) {
    Call call = valid();
    spoil(call);
    EXPECT_THAT(call, is_refused_with(message));
  }
  EXPECT_THAT(driver->launches, testing::IsEmpty());
  EXPECT_THAT(driver->allocations, testing::IsEmpty());
}

TEST_F(Validation, HarmlessSharingIsAccepted) {
  const std::function<void(Call&)> cases[] = {
      [](Call& c) { c.options.c = c.d; },
      [](Call& c) { c.options = {.c = TensorView{c.d.data, fp32, {24}, c.d.device}, .beta = 0}; },
      [](Call& c) { c.b.data = c.a.data; },
      [](Call& c) {  // Two ranges of columns of one matrix.
        c.a.strides = c.d.strides = {56, 1};
        c.d.data = static_cast<char*>(c.a.data) + 64;
      },
  };
  for (const auto& change : cases) {
    Call call = valid();
    change(call);
    call();
  }
  EXPECT_EQ(driver->launches.size(), std::size(cases));
}

struct QuantizedCall {
  Quantized a;
  Quantized b;
  Quantized d;
  GemmOptions options;

  void operator()() const { gemm(a, b, d, options); }
};

class QuantizedValidation : public OnRecordedGpu {
 protected:
  using enum DType;

  Quantized quantized(const Dims& codes, const Dims& scales, const Format& format) {
    return {tensor(codes, format.element), tensor(scales, format.scale), format};
  }
  QuantizedCall valid() {
    return {.a = quantized({16, 256}, {16, 2}, formats::fp8_1x128),
            .b = quantized({200, 256}, {2, 2}, formats::fp8_128x128).transposed(),
            .d = quantized({16, 200}, {16, 2}, formats::fp8_1x128)};
  }
};

TEST_F(QuantizedValidation, BadInputIsNamedAndNothingIsLaunched) {
  using Spoilt = QuantizedCall;
  const std::pair<std::string, std::function<void(Spoilt&)>> cases[] = {
      {"`a.scales` (fp32 [16, 1]) must have the shape [16, 2]", [](Spoilt& c) { c.a.scales.shape[1] = 1; }},
      {"`b.scales` (int32 [2, 2]) must have the type", [](Spoilt& c) { c.b.scales.dtype = int32; }},
      {"`b.scales` (fp32 [2, 2]) is on cpu", [](Spoilt& c) { c.b.scales.device = Device::cpu(); }},
      {"pass a weight of shape [N, K] transposed", [](Spoilt& c) { c.b = c.b.transposed(); }},
      {"`a.scales` (fp32 [16, 2]) starts at", [](Spoilt& c) { c.a.scales.data = address(99) + 2; }},
      {"and so a scale for every 8 of K, but on a GPU that must be a multiple of 16",
       [&](Spoilt& c) { c.a = quantized({16, 256}, {16, 32}, {e4m3, fp32, {1, 8}}); }},
      {"Quantize the weight as [N, K] and pass its transpose",
       [&](Spoilt& c) { c.b = quantized({256, 200}, {256, 1}, formats::fp8_row); }},
      {"`b` is nvfp4, so `b` is decoded, and then a GPU has no FP8 result",
       [&](Spoilt& c) { c.b = quantized({200, 128}, {200, 16}, formats::nvfp4).transposed(); }},
      {"`a` is int8_row and `b` is fp8_128x128, so `b` is decoded",
       [&](Spoilt& c) { c.a = quantized({16, 256}, {16, 1}, formats::int8_row); }},
      {"`a` has a `group_index`, but on a GPU only the weight may",
       [](Spoilt& c) { c.a.group_index = c.b.group_index = TensorView(address(98), int32, {256}, Device::cuda()); }},
      {"`out` has the format fp8_row", [&](Spoilt& c) { c.d = quantized({16, 200}, {16, 1}, formats::fp8_row); }},
      {"`out.scales` (bf16 [16, 2]) must be fp32", [](Spoilt& c) { c.d.scales.dtype = bf16; }},
      {"`out` is a transposed Quantized",
       [&](Spoilt& c) { c.d = quantized({200, 16}, {200, 1}, formats::fp8_1x128).transposed(); }},
      {"`out` has a `global_scale`", [&](Spoilt& c) { c.d.global_scale = tensor({}, fp32); }},
      {"`a` and `b` must be matrices",
       [&](Spoilt& c) {
         c.a = quantized({256}, {2}, formats::fp8_1x128);
         c.d = quantized({200}, {2}, formats::fp8_1x128);
       }},
      {"`out.scales` (fp32 [16, 2]) is read-only", [](Spoilt& c) { c.d.scales.writable = false; }},
      {"`out.scales` (fp32 [3, 16, 2]) has the strides [0, 2, 1]",
       [&](Spoilt& c) {
         c.a.codes = tensor({3, 16, 256}, e4m3);
         c.d.codes = tensor({3, 16, 200}, e4m3);
       }},
      {"`out.scales` (fp32 [16, 2]) overlaps `a.scales`", [](Spoilt& c) { c.d.scales = c.a.scales; }},
      {"`out.scales` (fp32 [16, 2]) overlaps `b`", [](Spoilt& c) { c.d.scales.data = c.b.codes.data; }},
      {"overlaps `out.scales`", [](Spoilt& c) { c.d.scales.data = c.d.codes.data; }},
      {"`out` (e4m3 [16, 200]) overlaps `b.scales`", [](Spoilt& c) { c.d.codes.data = c.b.scales.data; }},
      {"overlaps `a.global_scale`",
       [](Spoilt& c) { c.a.global_scale = TensorView{c.d.codes.data, fp32, {}, c.d.codes.device}; }},
      {"`workspace` overlaps `out.scales`", [](Spoilt& c) { c.options.workspace = {c.d.scales.data, 64}; }},
      {"`workspace` overlaps `a.scales`", [](Spoilt& c) { c.options.workspace = {c.a.scales.data, 64}; }},
      {"`c` (e4m3 [16, 200]) must be bf16", [](Spoilt& c) { c.options.c = c.d.codes; }},
  };
  for (const auto& [message, spoil] : cases) {
    QuantizedCall call = valid();
    spoil(call);
    EXPECT_THAT(call, is_refused_with(message));
  }
  EXPECT_THAT(driver->launches, testing::IsEmpty());
  EXPECT_THAT(driver->allocations, testing::IsEmpty());
}

TEST_F(QuantizedValidation, PlainTensorsOfNarrowTypesHaveRules) {
  const auto call = [&](DType a, DType b, DType d, const GemmOptions& options = {}) {
    return Call{tensor({16, 32}, a), tensor({32, 24}, b), tensor({16, 24}, d), options};
  };
  const std::pair<std::string, Call> cases[] = {
      {"pass it as a Quantized", call(uint8, uint8, bf16)},
      {"`a` is bf16 and `b` is e4m3, so `b` is decoded", call(bf16, e4m3, e4m3)},
      {"`out` (int8 [16, 24]) must be bf16", call(int8, int8, int8)},
      {"but `a` is e4m3. Ask for", call(e4m3, e4m3, int32)},
      {"but `alpha` is 2", call(int8, int8, int32, {.alpha = 2})},
      {"but there is a `c`", call(int8, int8, int32, {.c = tensor({24})})},
      {"but there is a `bias`", call(int8, int8, int32, {.bias = tensor({24})})},
      {"but `activation` is relu", call(int8, int8, int32, {.activation = Activation::relu})},
  };
  for (const auto& [message, refused] : cases) EXPECT_THAT(refused, is_refused_with(message));
  const Quantized scaled = quantized({16, 32}, {16, 1}, formats::int8_row);
  EXPECT_THAT([&] { gemm(scaled, tensor({32, 24}, int8), tensor({16, 24}, int32)); },
              is_refused_with("but `a` has scales"));
  EXPECT_THAT(driver->launches, testing::IsEmpty());
}

TEST_F(QuantizedValidation, ScalesAreBroadcastInTheTermsOfTheProduct) {
  const Quantized a = quantized({5, 1, 16, 256}, {16, 2}, formats::fp8_1x128);
  const Quantized weight = quantized({3, 200, 256}, {3, 200, 2}, formats::fp8_1x128);
  const GemmOperands operands = validate_gemm(a, weight.transposed(), tensor({5, 3, 16, 200}), {});
  EXPECT_EQ(gemm_result_shape(a, weight.transposed()), operands.d.shape);
  EXPECT_EQ(operands.a_scaling->scales.shape, (Dims{5, 3, 16, 2}));
  EXPECT_EQ(operands.a_scaling->scales.strides, (Dims{0, 0, 2, 1}));
  EXPECT_EQ(operands.b_scaling->scales.shape, (Dims{5, 3, 2, 200}));
  EXPECT_EQ(operands.b_scaling->scales.strides, (Dims{0, 400, 1, 2}));
  EXPECT_EQ(operands.b_scaling->block, (BlockShape{128, 1}));
}

TEST_F(QuantizedValidation, APlanTakesOnlyThePlannedFormats) {
  const QuantizedCall planned = valid();
  const GemmPlan plan = plan_gemm(planned.a, planned.b, planned.d);
  const GemmOptions options{.workspace = {address(999), plan.workspace_bytes()}};
  const std::pair<std::string, std::function<void(QuantizedCall&)>> cases[] = {
      {"`b` is Format(e4m3, fp32, 100x128), transposed, but the plan was made for fp8_128x128, transposed",
       [](QuantizedCall& c) { c.b.format.block.rows = 100; }},
      {"with a global scale, but", [&](QuantizedCall& c) { c.a.global_scale = tensor({}, fp32); }},
      {"`a.scales` is bf16 [16, 2]", [](QuantizedCall& c) { c.a.scales.dtype = bf16; }},
      {"`out.scales` is fp32 [16, 2] with strides [1, 16]", [](QuantizedCall& c) { c.d.scales.strides = {1, 16}; }},
  };
  for (const auto& [message, spoil] : cases) {
    QuantizedCall call = valid();
    spoil(call);
    EXPECT_THAT([&] { plan.run(call.a, call.b, call.d, options); }, is_refused_with(message));
  }
  EXPECT_THAT([&] { plan.run(planned.a.codes, planned.b.codes.transposed(), planned.d.codes, options); },
              is_refused_with("`a` is a plain tensor, but the plan was made for fp8_1x128"));
  EXPECT_THAT(driver->launches, testing::IsEmpty());
  const QuantizedCall elsewhere = valid();
  plan.run(elsewhere.a, elsewhere.b, elsewhere.d, options);
  EXPECT_THAT(driver->launches, testing::Not(testing::IsEmpty()));
}

TEST(CpuValidation, GpuArgumentsAreRefusedAndNotIgnored) {
  const float one = 1;
  float result = 7;
  const TensorView input{&one, fp32, {1, 1}};
  const TensorView output{&result, fp32, {1, 1}};
  EXPECT_THAT([&] { gemm(input, input, output, {}, {.stages = 3}); }, is_refused_with("`stages` applies to GPU"));
  EXPECT_THAT([&] { gemm(input, input, output, {.stream = reinterpret_cast<Stream>(&result)}); },
              is_refused_with("`stream`"));
  EXPECT_EQ(result, 7);
}

TEST(ResultShape, FollowsNumpy) {
  const float value = 0;
  const std::array<Dims, 3> cases[] = {
      {{{3, 4}, {4, 5}, {3, 5}}},
      {{{4}, {4, 5}, {5}}},
      {{{3, 4}, {4}, {3}}},
      {{{4}, {4}, {}}},
      {{{4}, {2, 4, 5}, {2, 5}}},
      {{{7, 1, 3, 4}, {2, 4, 5}, {7, 2, 3, 5}}},
      {{{0, 3, 4}, {1, 4, 5}, {0, 3, 5}}},
  };
  for (const auto& [a, b, expected] : cases)
    EXPECT_EQ(gemm_result_shape({&value, fp32, a}, {&value, fp32, b}), expected);
}

}  // namespace
}  // namespace tilery
