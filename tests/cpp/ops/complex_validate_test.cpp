#include <array>
#include <functional>
#include <string>
#include <utility>

#include "core/complex.h"
#include "ops/gemm_call.h"
#include "ops/gpu_fixture.h"
#include "refusal.h"
#include "tilery/attention.h"
#include "tilery/device_groups.h"
#include "tilery/grouped.h"
#include "tilery/moe.h"
#include "tilery/quantize.h"
#include "tilery/sparse.h"

namespace tilery {
namespace {

using test::Call;
using testing::HasSubstr;
using testing::IsEmpty;

void* past(void* address, std::int64_t bytes) { return static_cast<char*>(address) + bytes; }

class ComplexValidation : public OnRecordedGpu {
 protected:
  TensorView planes(const Dims& shape, DType part = bf16) { return planar(tensor(shape, part), tensor(shape, part)); }
  TensorView pairs(const Dims& shape) { return tensor(shape, complex64); }
  Call valid() { return {.a = pairs({16, 32}), .b = pairs({32, 24}), .d = planes({16, 24})}; }
  GemmGroup group() { return {pairs({16, 32}), pairs({32, 24}), planes({16, 24})}; }

  void TearDown() override { EXPECT_EQ(driver->launches.empty(), !launches); }

  bool launches = false;
};

TEST_F(ComplexValidation, BadInputIsNamed) {
  const auto of_16_bits = [&](Call& c) { c.a = planes({16, 32}), c.b = planes({32, 24}); };
  const std::pair<std::string, std::function<void(Call&)>> cases[] = {
      {"`b` (fp32 [32, 24]) have different types", [](Call& c) { c.b.dtype = fp32; }},
      {"`b` (e4m3 [32, 24]) have different types", [](Call& c) { c.b.dtype = DType::e4m3; }},
      {"`b` (planar_bf16 [32, 24]) have different types", [&](Call& c) { c.b = planes({32, 24}); }},
      {"`out` (fp32 [16, 24]) must be complex", [&](Call& c) { c.d = tensor({16, 24}, fp32); }},
      {"`c` (bf16 [16, 24]) must be complex", [&](Call& c) { c.options.c = tensor({16, 24}); }},
      {"`bias` (bf16 [24]) must be complex", [&](Call& c) { c.options.bias = tensor({24}); }},
      {"`out` (planar_bf16 [16, 24]) must be real", [](Call& c) { c.a.dtype = c.b.dtype = bf16; }},
      {"`out` (planar_bf16 [16, 24]) is a conjugated view", [](Call& c) { c.d = c.d.conjugated(); }},
      {"`c` (complex64 [24]) is a conjugated view", [&](Call& c) { c.options.c = pairs({24}).conjugated(); }},
      {"`bias` (complex64 [24]) is a conjugated view", [&](Call& c) { c.options.bias = pairs({24}).conjugated(); }},
      {"`activation` is relu, but a complex product takes none",
       [](Call& c) { c.options.activation = Activation::relu; }},
      {"`alpha` has the imaginary part 2",
       [&](Call& c) { c = {tensor({16, 32}), tensor({32, 24}), tensor({16, 24}), {.alpha_imaginary = 2}}; }},
      {"`beta` is complex, but there is no `c`", [](Call& c) { c.options.beta_imaginary = 1; }},
      {"`alpha.imag` is 1e+300", [](Call& c) { c.options.alpha_imaginary = 1e300; }},
      {"`beta.imag` is 1e-50", [](Call& c) { c.options = {.c = c.d, .beta_imaginary = 1e-50}; }},
      {"its address is null", [](Call& c) { c.d.imaginary = nullptr; }},
      {"Make it with `planar`", [](Call& c) { c.a.imaginary = c.b.data; }},
      {"multiple of its 2 bytes", [](Call& c) { c.d.imaginary = past(c.d.imaginary, 1); }},
      {"multiple of its 4 bytes", [](Call& c) { c.a.data = past(c.a.data, 2); }},
      {"twice K is 2147483648", [&](Call& c) { c = {pairs({1 << 30}), pairs({1 << 30}), pairs({})}; }},
      {"`loader` is cp_async", [&](Call& c) { of_16_bits(c), c.choices.loader = Loader::cp_async; }},
      {"`precision`", [&](Call& c) { of_16_bits(c), c.choices.precision = Precision::tf32; }},
      {"the copies that the kernel reads", [](Call& c) { c.options.workspace = {address(99), 16}; }},

      {"imaginary parts that overlap", [](Call& c) { c.d.imaginary = c.d.data; }},
      {"imaginary parts that overlap", [](Call& c) { c.d.imaginary = past(c.d.data, -766); }},
      {"overlaps `a`", [](Call& c) { c.d.imaginary = past(c.a.data, 16 * 32 * 8 - 2); }},
      {"overlaps `b`", [&](Call& c) { of_16_bits(c), c.b.imaginary = c.d.data; }},
      {"overlaps `bias`", [&](Call& c) { c.options.bias = planes({24}), c.options.bias->imaginary = c.d.imaginary; }},
      {"the very same view", [](Call& c) { c.options.c = c.d, std::swap(c.d.data, c.d.imaginary); }},
      {"the very same view", [](Call& c) { c.options.c = c.d, c.d.imaginary = address(99); }},
      {"`workspace` overlaps `out`", [](Call& c) { c.options.workspace = {c.d.imaginary, 1 << 20}; }},
      {"`workspace` overlaps `a`", [&](Call& c) { of_16_bits(c), c.options.workspace = {c.a.imaginary, 1 << 20}; }},
  };
  for (const auto& [message, spoil] : cases) {
    Call call = valid();
    spoil(call);
    EXPECT_THAT(call, is_refused_with(message));
  }
  EXPECT_THAT(driver->allocations, IsEmpty());
}

TEST_F(ComplexValidation, HarmlessSharingIsAccepted) {
  const std::function<void(Call&)> cases[] = {
      [](Call& c) { c.options.c = c.d; },
      [&](Call& c) { c.b = planes({32, 24}, fp32), c.b.imaginary = c.b.data; },
      [](Call& c) { c.d.strides = {48, 2}, c.d.imaginary = past(c.d.data, 2); },
      [](Call& c) { c.d.strides = {48, 1}, c.d.imaginary = past(c.d.data, -48); },
      [](Call& c) { c.a.data = past(c.d.data, 4096), c.options.workspace = {past(c.d.data, 1 << 20), 1 << 20}; },
      [](Call& c) { c.a.data = past(c.a.data, 4); },
  };
  launches = true;
  for (const auto& change : cases) {
    Call call = valid();
    change(call);
    EXPECT_NO_THROW(call());
  }
}

TEST_F(ComplexValidation, EachPlaneOfAGroupIsKeptFromTheOthers) {
  // As columns of one wide matrix, which is how groups are told apart when they stand side by side.
  constexpr int count = 8;
  constexpr std::int64_t pitch = 2 * count * 24;
  std::vector<GemmGroup> groups;
  for (int index = 0; index < count; ++index) {
    TensorView& d = groups.emplace_back(group()).d;
    d.strides = {pitch, 1};
    d.data = past(address(999), 48 * index);
    d.imaginary = past(address(999), 48 * (count + index));
  }
  EXPECT_GT(grouped_workspace_bytes(groups), 0);
  groups[2].d.imaginary = past(groups[2].d.imaginary, 2);
  EXPECT_THAT([&] { grouped_gemm(groups); },
              is_refused_with("of group 2 overlaps `out` (planar_bf16 [16, 24]) of group 3"));
  groups[2].d.imaginary = groups[5].b.plain()->data;
  EXPECT_THAT([&] { grouped_gemm(groups); },
              is_refused_with("of group 2 overlaps `b` (complex64 [32, 24]) of group 5"));
}

TEST_F(ComplexValidation, AListNamesTheGroupThatIsBad) {
  const std::pair<std::string, std::function<void(GemmGroup&)>> cases[] = {
      {"the type of `a` is planar_fp32, but in group 0 it is complex64",
       [&](GemmGroup& g) { g.a = planes({16, 32}, fp32); }},
      {"is a conjugated view", [](GemmGroup& g) { g.d = g.d.conjugated(); }},
      {"`beta` is complex, but there is no `c`", [](GemmGroup& g) { g.beta_imaginary = 1; }},
  };
  for (const auto& [message, spoil] : cases) {
    std::array groups{group(), group()};
    spoil(groups[1]);
    EXPECT_THAT([&] { grouped_gemm(groups); }, testing::AllOf(is_refused_with(message), is_refused_with("group 1")));
  }
}

TEST_F(ComplexValidation, OtherOperationsRefuseComplexTypes) {
  const TensorView offsets = tensor({2}, DType::int32);
  const TensorView heads = pairs({1, 4, 2, 64});
  const Quantized codes{.codes = tensor({16, 32}, DType::e4m3), .scales = tensor({1, 1}, fp32), .format = formats::fp8};
  const Experts experts{pairs({2, 32, 16}), pairs({2, 32, 16}).transposed()};
  const Routing routing{tensor({16, 2}, DType::int32), tensor({16, 2}, fp32)};
  const std::function<void()> calls[] = {
      [&] { grouped_gemm(tensor({16, 32}), tensor({2, 32, 24}), {.offsets = offsets}, pairs({16, 24})); },
      [&] { moe(pairs({16, 32}), experts, routing, pairs({16, 32})); },
      [&] { attention(heads, heads, heads, pairs(heads.shape)); },
      [&] { quantize(pairs({16, 32}), codes); },
      [&] { dequantize(codes, pairs({16, 32})); },
      [&] { sparse_bytes(pairs({16, 32})); },
      [&] { gemm(codes, pairs({32, 24}), pairs({16, 24})); },
  };
  for (const auto& call : calls) EXPECT_THAT(call, is_refused_with("complex64"));
}

TEST_F(ComplexValidation, APlanHoldsToItsTypesAndToNeighbouringParts) {
  Call call = valid();
  call.d.strides = {48, 2};
  call.d.imaginary = past(call.d.data, 2);
  const GemmPlan plan = plan_gemm(call.a, call.b, call.d);
  const auto run = [&] { plan.run(call.a, call.b, call.d, {.workspace = {address(99), plan.workspace_bytes()}}); };
  call.d.imaginary = address(98);
  EXPECT_THAT(run, is_refused_with("the parts of `out` lie apart"));
  call.a = planes({16, 32}, fp32);
  EXPECT_THAT(run, is_refused_with("the plan was made for complex64"));
}

TEST_F(ComplexValidation, TheSmallerInputIsExpandedAndTheOtherIsReadInPlace) {
  const GemmChoices tf32{.schedule = Schedule::data_parallel, .precision = Precision::tf32};
  for (const bool few_rows : {false, true}) {
    const std::int64_t m = few_rows ? 8 : 4096;
    const std::int64_t n = few_rows ? 4096 : 8;
    const GemmPlan plan = plan_gemm(pairs({m, 512}), pairs({n, 512}).transposed(), pairs({m, n}), tf32);
    EXPECT_THAT(plan.describe(), HasSubstr(few_rows ? "a expanded" : "b expanded"));
    EXPECT_EQ(plan.choices().swap_operands, few_rows);
    EXPECT_NEAR(static_cast<double>(plan.workspace_bytes()), 4 * 8 * 512 * sizeof(float), 1024);
  }
}

}  // namespace
}  // namespace tilery
