#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>

#include "ops/gpu_fixture.h"
#include "refusal.h"
#include "tilery/attention.h"

namespace tilery {
namespace {

struct Merge {
  void operator()() const { merge_attention(a, b, merged); }

  PartialAttention a;
  PartialAttention b;
  PartialAttention merged;
};

class MergeValidation : public OnRecordedGpu {
 protected:
  Merge of_shape(std::int64_t tokens, std::int64_t heads, DType type = bf16) {
    const auto part = [&] { return PartialAttention{tensor({tokens, heads, 8}, type), tensor({heads, tokens}, fp32)}; };
    return {part(), part(), part()};
  }
};

TEST_F(MergeValidation, BadInputIsNamedAndNothingIsLaunched) {
  const std::pair<std::string, std::function<void(Merge&)>> cases[] = {
      {"`out_a` (e4m3 [5, 4, 8]) must be bf16, fp16 or fp32", [](Merge& m) { m.a.out.dtype = DType::e4m3; }},
      {"is meant for a GPU", [&](Merge& m) { m = of_shape(5, 4, fp64); }},
      {"must be [batch, seq, heads, dim] or [tokens, heads, dim]", [&](Merge& m) { m.a.out = tensor({5, 4}); }},
      {"a head size of 0", [](Merge& m) { m.a.out.shape[2] = 0; }},
      {"`out_b` (fp16 [5, 4, 8]) must be bf16 [5, 4, 8]", [](Merge& m) { m.b.out.dtype = fp16; }},
      {"`lse_a` (fp32 [5, 4]) must be fp32 [4, 5]", [](Merge& m) { m.a.lse = m.a.lse.transposed(); }},
      {"`lse_b` (bf16 [4, 5]) must be fp32", [](Merge& m) { m.b.lse.dtype = bf16; }},
      {"`out` (bf16 [5, 4, 7]) must be", [](Merge& m) { m.merged.out.shape[2] = 7; }},
      {"`lse` (fp32 [4, 5]) is read-only", [](Merge& m) { m.merged.lse.writable = false; }},
      {"`lse_b` (fp32 [4, 5]) is on cpu", [](Merge& m) { m.b.lse.device = Device::cpu(); }},
      {"pass the very same view", [](Merge& m) { m.merged.out.data = static_cast<char*>(m.b.out.data) + 16; }},
      {"overlaps `out`", [](Merge& m) { m.merged.lse.data = m.merged.out.data; }},
      {"but a GPU takes at most 1073741824", [&](Merge& m) { m = of_shape((1 << 20) + 1, 1 << 10); }},
  };
  for (const auto& [message, spoil] : cases) {
    Merge call = of_shape(5, 4);
    spoil(call);
    EXPECT_THAT(call, is_refused_with(message));
    EXPECT_THAT(call, testing::ThrowsMessage<InvalidArgument>(testing::StartsWith("merge_attention: ")));
  }
  EXPECT_TRUE(driver->launches.empty());
}

TEST_F(MergeValidation, AnEmptyResultLoadsNoKernel) {
  of_shape(0, 4)();
  EXPECT_TRUE(driver->loads.empty());
}

}  // namespace
}  // namespace tilery
