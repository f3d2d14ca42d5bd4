// The refusals. The selftest's cases cover the results.
#include "tilery/device_groups.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <functional>
#include <optional>

#include "refusal.h"
#include "trial/scripted_driver.h"

namespace tilery {
namespace {

/// Two groups of 8 x 8 x 8.
struct Call {
  Call() {
    for (std::size_t group = 0; group < 2; ++group) {
      descriptions[group] = {
          .m = 8, .n = 8, .k = 8, .a = {input.data(), 8, 1}, .b = {input.data(), 1, 8}, .d = {&out[64 * group], 8, 1}};
    }
    out.fill(-1);
  }

  alignas(16) std::array<std::uint16_t, 128> input{};
  std::array<float, 128> out{};
  std::array<GroupDescription, 2> descriptions{};
  DeviceGroups groups{.descriptions = descriptions.data(),
                      .count = 2,
                      .device = Device::cpu(),
                      .most_m = 8,
                      .most_n = 8,
                      .d_type = fp32};
  DeviceGroupOptions options{};
};

using Cases = std::vector<std::pair<std::function<void(Call&)>, std::string>>;

/// On the CPU, and on a GPU with `check`.
void expect_refusals(const Cases& cases) {
  const auto driver = std::make_shared<ScriptedDriver>();
  for (const bool on_gpu : {false, true}) {
    std::optional<DriverOverride> scripted;
    if (on_gpu) scripted.emplace(Device::cpu(), driver);
    for (const auto& [change, message] : cases) {
      Call call;
      call.options.check = on_gpu;
      change(call);
      EXPECT_THAT([&] { grouped_gemm(call.groups, call.options); }, is_refused_with("grouped_gemm: " + message));
      EXPECT_THAT(call.out, testing::Each(-1));
    }
  }
  EXPECT_EQ(driver->launches, 0);
}

TEST(DeviceGroups, RefusesWhatTheHostKnows) {
  const GroupInput fp8{.type = DType::e4m3};
  expect_refusals({
      {[](Call& c) { c.groups.count = -1; }, "`count` is -1"},
      {[](Call& c) { c.groups.descriptions = nullptr; }, "`descriptions` is null"},
      {[](Call& c) { c.groups.most_m = -1; }, "`most_m` is -1"},
      {[](Call& c) { c.groups.most_n = 1LL << 31; }, "`most_n` is 2147483648"},
      {[](Call& c) { c.groups.typical_k = -1; }, "`typical_k` is -1"},
      {[](Call& c) { c.groups.b.type = DType::int4; }, "`b.type` is int4"},
      {[](Call& c) { c.groups.b.type = fp16; }, "`a.type` is bf16 and `b.type` is fp16"},
      {[](Call& c) { c.groups.a.block = BlockShape{}; }, "`a.block` is set"},
      {[](Call& c) { c.groups.d_type = DType::e4m3; }, "`d_type` is e4m3"},
      {[](Call& c) { c.groups.bias_type = fp64; }, "`bias_type` is fp64"},
      {[](Call& c) { c.options.activation = Activation::swiglu; }, "`activation` is swiglu"},
      {[&](Call& c) { c.groups.a = c.groups.b = fp8, c.groups.b.k_is_dense = false; }, "`b.k_is_dense` is false"},
      {[&](Call& c) { c.groups.a = c.groups.b = fp8, c.groups.a.block = BlockShape{1, 32}; }, "`a.block` is 1x32"},
  });
}

TEST(DeviceGroups, TheCheckNamesTheFirstBadGroup) {
  expect_refusals({
      {[](Call& c) { c.descriptions[1].m = 9; }, "group 1: `m` is 9, but must be from 0 to 8, which is `most_m`"},
      {[](Call& c) { c.descriptions[0].k = c.descriptions[1].n = -1; }, "group 0: `k` is -1"},
      {[](Call& c) { c.descriptions[1].a.row_stride = 9; }, "group 1: `a` (bf16) starts at"},
      {[](Call& c) { c.descriptions[1].b.data = &c.input[1]; }, "group 1: `b` (bf16) starts at"},
      {[](Call& c) { c.groups.b.k_is_dense = false; }, "group 0: `b` (bf16) starts at"},
      {[](Call& c) { c.descriptions[1].a.data = nullptr; }, "group 1: `a`"},
      {[](Call& c) { c.descriptions[1].beta = 2; }, "group 1: `beta` is 2"},
      {[](Call& c) { c.descriptions[1].a_scales = c.descriptions[1].a; }, "group 1: `a_scales` is given"},
      {[](Call& c) { c.descriptions[1].d = c.descriptions[0].d; }, "`out` (fp32 [8, 8]) of group"},
  });
}

TEST(DeviceGroups, NoGroupsAreNoWork) {
  const auto driver = std::make_shared<ScriptedDriver>();
  const DriverOverride scripted(Device::cpu(), driver);
  grouped_gemm(DeviceGroups{.device = Device::cpu()}, {.check = true});
  EXPECT_EQ(driver->launches, 0);
}

TEST(DeviceGroups, TheWorkspaceDependsOnlyOnWhatTheHostKnows) {
  const auto driver = std::make_shared<ScriptedDriver>();
  const DriverOverride scripted(Device::cpu(), driver);
  Call call;
  const std::size_t bytes = grouped_workspace_bytes(call.groups);
  call.descriptions[0].m = -1;
  std::vector<std::byte> memory(bytes);
  const auto run_with = [&](Workspace workspace) { grouped_gemm(call.groups, {.workspace = workspace}); };
  EXPECT_THAT([&] { run_with({memory.data(), bytes - 1}); }, is_refused_with("`workspace` holds"));
  EXPECT_THAT([&] { run_with({call.descriptions.data(), bytes}); }, is_refused_with("overlaps `descriptions`"));
  run_with({memory.data(), bytes});
  EXPECT_GT(driver->launches, 0);
  EXPECT_TRUE(driver->buffers.empty());

  call.groups.typical_k = 64;
  EXPECT_LT(grouped_workspace_bytes(call.groups), bytes);
  EXPECT_EQ(grouped_workspace_bytes(call.groups, {}, {.schedule = Schedule::split_k}), bytes);
}

}  // namespace
}  // namespace tilery
