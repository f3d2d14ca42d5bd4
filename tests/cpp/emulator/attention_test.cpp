// The kernels of attention, which are right: no report, and the right result.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include "emulator/seeded_shards.h"
#include "reference/host_matrix.h"
#include "tilery/emulator.h"
#include "trial/attention_trial.h"

namespace tilery {
namespace {

class EmulatedAttention : public SeededShards {};

TEST_P(EmulatedAttention, Passes) {
  std::vector<AttentionCase> cases = listed(attention_cases);
  std::erase_if(cases,
                [](const AttentionCase& test) { return test.options.kernel.has_value(); });  // Those are sampled.
  ASSERT_GT(cases.size(), 100);
  for_each_own(cases, [](const AttentionCase& test) {
    SCOPED_TRACE(test.name);
    EXPECT_NO_THROW(EXPECT_TRUE(run_trial(test, Device::cpu(), false).passed));
  });
}

INSTANTIATE_TEST_SUITE_P(Shards, EmulatedAttention, testing::Range<std::size_t>(0, SeededShards::shards));

TEST(EmulatedCache, APageMayLiePast2To32Elements) {
  constexpr std::int64_t page_size = 16;
  constexpr std::int64_t dim = 64;
  constexpr int far_page = (1 << 22) + 1;
  const Dims shape{far_page + 1, page_size, 1, dim};
  const std::size_t bytes = shape[0] * page_size * dim * size_bytes(bf16);
  void* const memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) GTEST_SKIP() << "needs 8 GiB of addresses";
  const TensorView cache(memory, bf16, shape);
  const std::array table{far_page / 2 + 2, far_page};
  reference::HostMatrix q(bf16, {1, 1, 4, dim});
  reference::HostMatrix out(bf16, {1, 1, 4, dim});
  reference::HostMatrix token(bf16, {1, 1, 1, dim}, std::vector(dim, 40.0));
  for (std::int64_t at = 0; at < dim; ++at) reference::matrix_at(cache, table[0] * page_size).set(0, at, 20);
  {
    const Emulation emulation("sm_90a");
    attention(
        q.view(), cache, cache, out.view(),
        {.cache_seqlens = 19, .page_table = TensorView(table.data(), DType::int32, {1, 2}), .new_k = token.view()});
  }
  EXPECT_THAT(out.values(), testing::Each(3));
  EXPECT_EQ(reference::matrix_at(cache, far_page * page_size + 3).at(0, 0), 40);
  munmap(memory, bytes);
}

TEST(EmulatedCache, AWorkspaceWithNoRoomForPartsLeavesTheKeysWhole) {
  reference::HostMatrix q(bf16, {1, 1, 4, 64});
  reference::HostMatrix out(bf16, {1, 1, 4, 64});
  reference::HostMatrix cache(bf16, {1, 1100, 1, 64}, std::vector(1100 * 64, 3.0));
  std::array<std::byte, 256> scratch{};
  AttentionOptions options{.workspace = {scratch.data(), scratch.size()}, .cache_seqlens = std::int64_t{1100}};
  const Emulation emulation("sm_90a");
  ASSERT_GT(attention_workspace_bytes(q.view(), cache.view(), cache.view(), out.view(), options), scratch.size());
  attention(q.view(), cache.view(), cache.view(), out.view(), options);
  EXPECT_THAT(out.values(), testing::Each(3));
  options.batch_invariant = true;
  EXPECT_THROW(attention(q.view(), cache.view(), cache.view(), out.view(), options), InvalidArgument);
}

TEST(EmulatedAttentionWorkspace, ItsSizeChangesNoBitWithoutACache) {
  std::vector<double> values(1100 * 64);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<double>(i * i % 37) / 32;
  reference::HostMatrix q(bf16, {1, 1, 4, 64}, std::vector(values.begin(), values.begin() + 256));
  reference::HostMatrix keys(bf16, {1, 1100, 1, 64}, values);
  std::array<std::byte, 256> scratch{};
  const Emulation emulation("sm_90a");
  const auto result_with = [&](Workspace workspace) {
    reference::HostMatrix out(bf16, {1, 1, 4, 64});
    reference::HostMatrix lse(fp32, {1, 4, 1});
    attention(q.view(), keys.view(), keys.view(), out.view(), {.lse = lse.view(), .workspace = workspace});
    return std::pair(out.values(), lse.values());
  };
  EXPECT_EQ(result_with({scratch.data(), scratch.size()}), result_with({}));
}

TEST(EmulatedMerge, IsTheReferenceWithinARounding) {
  using reference::HostMatrix, reference::infinity, reference::nan;
  const std::array special{-infinity, infinity, nan, 1e30, -200.0};
  for (const auto& [type, dim, tolerance] : {std::tuple(bf16, 128, 0x1p-5), {fp16, 21, 0x1p-8}, {fp32, 600, 1e-5}}) {
    const Dims shape{2, 9, 3, dim};
    const auto run = [&] {
      std::array outs{HostMatrix(type, shape, Values(Fill::normal, 0, 'a')),
                      HostMatrix(type, shape, Values(Fill::normal, 0, 'b'))};
      std::array logs{HostMatrix(fp32, {2, 3, 9}, Values(Fill::normal, 1, 'a')),
                      HostMatrix(fp32, {2, 3, 9}, Values(Fill::normal, 1, 'b'))};
      for (int at = 0; at < 25; ++at) logs[0].set(at, special[at % 5]), logs[1].set(at, special[at / 5]);
      outs[0].set(0, nan);
      const PartialAttention first{outs[0].view(), logs[0].view()};
      merge_attention(first, {outs[1].view(), logs[1].view()}, first);
      return std::pair(outs[0].values(), logs[0].values());
    };
    const auto [out, lse] = run();
    const Emulation emulation("sm_90a");
    const auto [emulated_out, emulated_lse] = run();
    EXPECT_THAT(emulated_out, testing::Pointwise(testing::NanSensitiveDoubleNear(tolerance), out));
    EXPECT_THAT(emulated_lse, testing::Pointwise(testing::NanSensitiveDoubleNear(1e-4), lse));
  }
}

}  // namespace
}  // namespace tilery
