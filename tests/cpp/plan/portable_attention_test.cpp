// The planner and the catalogue of the portable attention kernel.
#include <gmock/gmock.h>

#include <array>
#include <set>

#include "core/known_gpus.h"
#include "core/text.h"
#include "plan/attention_kernels.h"
#include "plan/attention_plan.h"

namespace tilery {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;
using enum DType;

struct Types {
  DType q;
  DType cache;
  int least_capability;
};

constexpr auto all_types = std::to_array<Types>({{fp16, fp16, 70},
                                                 {fp16, int8, 70},
                                                 {fp16, e4m3, 70},
                                                 {fp16, e5m2, 70},
                                                 {int8, int8, 75},
                                                 {bf16, bf16, 80},
                                                 {bf16, e4m3, 80},
                                                 {e4m3, e4m3, 89},
                                                 {e5m2, e4m3, 89}});

struct Sizes {
  std::int64_t dim = 128;
  std::int64_t v_dim = dim;
  std::int64_t batch = 2;
  std::int64_t queries = 1000;
  std::int64_t keys = 1000;
  std::int64_t heads = 2;  // Over one of K and V.
};

AttentionOperands operands_of(const Sizes& s, const Types& types = all_types[0]) {
  alignas(16) static std::byte elsewhere;  // So that v is no part of k.
  return {.q = TensorView(nullptr, types.q, {s.batch, s.queries, s.heads, s.dim}),
          .k = TensorView(nullptr, types.cache, {s.batch, s.keys, 1, s.dim}),
          .v = TensorView(static_cast<void*>(&elsewhere), types.cache, {s.batch, s.keys, 1, s.v_dim}),
          .out = TensorView(nullptr, size_bytes(types.q) == 1 ? bf16 : types.q, {s.batch, s.queries, s.heads, s.v_dim}),
          .kernel = AttentionKernel::portable};
}

/// Each sequence has one page.
AttentionOperands paged(AttentionOperands operands) {
  operands.page_table = TensorView(nullptr, int32, {operands.q.shape[0], 1});
  return operands;
}

AttentionOperands latent(AttentionOperands operands) {
  const std::int64_t columns = operands.v.shape[3];
  operands.v = operands.k;
  operands.v.shape[3] = columns;
  return paged(operands);
}

AttentionOperands with_costliest_rules(AttentionOperands operands) {
  const Dims& shape = operands.q.shape;
  operands.mask = TensorView(nullptr, fp32, {shape[0], shape[2], operands.capacity(), shape[1]}).transposed();
  operands.alibi_slopes = TensorView(nullptr, fp32, {shape[0], shape[2]});
  operands.softcap = 30;
  return operands;
}

class PortableAttention : public testing::TestWithParam<std::string> {
 protected:
  [[nodiscard]] std::vector<Types> own_types() const {
    std::vector<Types> own(all_types.begin(), all_types.end());
    std::erase_if(own, [&](const Types& types) { return gpu.capability < types.least_capability; });
    return own;
  }

  GpuDescription gpu = describe_target(GetParam());
};

TEST_P(PortableAttention, RefusesOnlyTheTypesThatTheGpuLacksAndNamesThoseThatItHas) {
  for (const Types& types : all_types) {
    SCOPED_TRACE(concat(types.q, " by ", types.cache));
    const auto plan = [&] { return plan_attention(operands_of({}, types), gpu); };
    const bool has_them = gpu.capability >= types.least_capability;
    EXPECT_EQ(can_attend(types.q, gpu.target()), has_them);
    if (has_them) {
      EXPECT_THAT(plan().describe(), StartsWith("portable_attention "));
    } else {
      EXPECT_THAT(plan, ThrowsMessage<InvalidArgument>(
                            AllOf(HasSubstr(gpu.name), HasSubstr(concat(types.q)), HasSubstr("fp16"))));
    }
  }
}

TEST_P(PortableAttention, OnlyAHopperTakesAnotherKernel) {
  AttentionOperands operands = operands_of({});
  operands.kernel = AttentionKernel::any;
  EXPECT_EQ(plan_attention(operands, gpu).config.portable(), !gpu.is_hopper());
  operands.kernel = AttentionKernel::sm90;
  if (gpu.is_hopper()) {
    EXPECT_FALSE(plan_attention(operands, gpu).config.portable());
  } else {
    EXPECT_THAT([&] { plan_attention(operands, gpu); }, ThrowsMessage<InvalidArgument>(HasSubstr("`kernel`")));
  }
}

TEST_P(PortableAttention, EveryHeadFitsSharedMemory) {
  for (const Types& types : own_types()) {
    for (std::int64_t dim = 16; dim <= max_qk_dim; dim += 16) {
      for (std::int64_t v_dim = 16; v_dim <= max_v_dim; v_dim += 16) {
        const AttentionOperands plain = operands_of({.dim = dim, .v_dim = v_dim}, types);
        std::vector forms{plain, paged(plain), with_costliest_rules(paged(plain))};
        if (v_dim <= dim) forms.insert(forms.end(), {latent(plain), with_costliest_rules(latent(plain))});
        for (const AttentionOperands& form : forms) {
          const AttentionPlan plan = plan_attention(form, gpu);
          ASSERT_LE(plan.config.shared_bytes(), gpu.shared_bytes_per_cta) << plan.describe();
          ASSERT_GE(plan.order.v_tiles * plan.order.tile_v, v_dim) << plan.describe();
        }
      }
    }
  }
}

// A sequence would otherwise get other bits in another batch.
TEST_P(PortableAttention, TheKeysOfABlockDependOnNoLengthAndNotOnPages) {
  for (const Types& types : own_types()) {
    for (const auto& [dim, v_dim] : {std::pair(16, 16), {64, 64}, {72, 72}, {128, 128}, {256, 256}, {576, 512}}) {
      std::set<int> keys;
      for (const auto& [queries, heads] : {std::pair(1, 1), {1, 20}, {5, 8}, {1, 128}, {8192, 1}}) {
        const Sizes sizes{.dim = dim, .v_dim = v_dim, .queries = queries, .keys = 16L * queries, .heads = heads};
        const AttentionOperands plain = operands_of(sizes, types);
        for (const AttentionOperands& form : {plain, paged(plain)})
          keys.insert(plan_attention(form, gpu).config.tile_keys);
      }
      EXPECT_EQ(keys.size(), 1) << types.q << " by " << types.cache << ", head " << dim;
    }
  }
}

TEST_P(PortableAttention, KeepsToTheSmsThatItIsGiven) {
  AttentionOperands operands = operands_of({.dim = 64, .batch = 512});
  EXPECT_GE(plan_attention(operands, gpu).ctas, gpu.sm_count);
  operands.sm_limit = 7;
  EXPECT_EQ(plan_attention(operands, gpu).ctas, 7);
}

TEST_P(PortableAttention, TheCatalogueHoldsWhatUsualHeadsLaunch) {
  std::set<std::string> names;
  for (const KernelSource& source : attention_sources(Coverage::whole, gpu)) names.insert(source.name);
  for (const Types& types : own_types()) {
    for (const std::int64_t queries : {1, 1000}) {
      const AttentionOperands plain = operands_of({.queries = queries}, types);
      for (const AttentionOperands& form : {plain, paged(plain)}) {
        for (const KernelSource& source : plan_attention(form, gpu).kernels())
          EXPECT_TRUE(names.contains(source.name)) << source.name;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, PortableAttention,
                         testing::Values("sm_70", "sm_75", "sm_80", "sm_86", "sm_89", "sm_90a"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace tilery
