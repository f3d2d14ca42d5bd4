// The refusals. The selftest's cases cover the results.
#include "tilery/device_groups.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <functional>
#include <optional>

#include "core/known_gpus.h"
#include "refusal.h"
#include "tilery/emulator.h"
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

  alignas(32) std::array<std::uint16_t, 128> input{};
  std::array<float, 128> out{};
  std::array<GroupDescription, 2> descriptions{};
  std::array<ImaginaryDescription, 2> imaginary{};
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

constexpr GroupInput nvfp4{.type = DType::e2m1, .block = BlockShape{1, 16}, .scale_type = DType::ue4m3};
constexpr GroupInput mxfp4{.type = DType::e2m1, .block = BlockShape{1, 32}, .scale_type = DType::ue8m0};
constexpr GroupInput mxfp8{.type = DType::e4m3, .block = BlockShape{1, 32}, .scale_type = DType::ue8m0};

/// Makes the groups 1 x 2 x 128.
void scale(Call& c, const GroupInput& a, const GroupInput& b) {
  c.groups.a = a, c.groups.b = b;
  for (GroupDescription& group : c.descriptions) {
    group.m = 1, group.n = 2, group.k = 128;
    group.a.row_stride = group.b.column_stride = 64;
    group.a_scales = group.b_scales = {c.input.data()};
  }
}

TEST(DeviceGroups, RefusesWhatWouldNeedACopy) {
  expect_refusals({
      {[](Call& c) { c.groups.a.type = c.groups.b.type = DType::e2m3; }, "`a.type` is e2m3, but no codes are repacked"},
      {[](Call& c) { c.groups.a.type = c.groups.b.type = DType::e2m1; }, "`a.block` must be 1x16 or 1x32"},
      {[](Call& c) { c.groups.a = {.type = fp32, .k_is_dense = false}; }, "`a.k_is_dense` is false"},
      {[](Call& c) { c.groups.b.scale_layout = ScaleLayout::interleaved; }, "`b.scale_layout` is interleaved"},
      {[](Call& c) { scale(c, nvfp4, nvfp4), c.groups.b.scale_type = fp32; }, "`b.scale_type` is fp32"},
      {[](Call& c) { scale(c, nvfp4, mxfp4); }, "`a` and `b` differ in `block` or `scale_type`"},
      {[](Call& c) { scale(c, nvfp4, nvfp4), c.descriptions[1].k = 31; }, "group 1: `k` is 31"},
      {[](Call& c) { scale(c, mxfp8, mxfp4), c.descriptions[1].k = 64; }, "group 1: `k` is 64"},
      {[](Call& c) { scale(c, mxfp8, mxfp4), c.descriptions[0].b.column_stride = 80; }, "group 0: `b` (e2m1) starts"},
      {[](Call& c) { scale(c, nvfp4, nvfp4), c.descriptions[1].b_scales = {}; }, "group 1: `b.scales`"},
      {[](Call& c) {
         scale(c, nvfp4, nvfp4);
         c.groups.a.scale_layout = ScaleLayout::interleaved;
         c.descriptions[0].a_scales.row_stride = 8;
       },
       "group 0: `a_scales` has the strides"},
  });
}

TEST(DeviceGroups, Fp32NeedsAPrecisionAndToSplitAGreatestK) {
  const DriverOverride scripted(Device::cpu(), std::make_shared<ScriptedDriver>());
  Call call;
  const auto bytes = [&](const GemmChoices& choices) { return grouped_workspace_bytes(call.groups, {}, choices); };
  const GemmChoices split{.schedule = Schedule::data_parallel, .precision = Precision::bf16x9};
  EXPECT_THAT([&] { bytes({.precision = Precision::tf32}); }, is_refused_with("only to fp32 inputs"));
  call.groups.a.type = call.groups.b.type = fp32;
  EXPECT_THAT([&] { bytes({}); }, is_refused_with("`precision` is unset"));
  EXPECT_THAT([&] { bytes(split); }, is_refused_with("`most_k` is unset"));
  EXPECT_GT(bytes({.precision = Precision::tf32}), 0);

  call.groups.most_k = 128;
  const std::size_t shorter = bytes(split);
  call.groups.most_k = 129;
  EXPECT_EQ(bytes(split) - shorter, 2 * (8 + 8) * 64 * 6);
  call.groups.most_k = 1 << 30;
  EXPECT_THAT([&] { bytes(split); }, is_refused_with("at most 715826517"));
  call.groups.most_k = call.groups.most_m = 1 << 20;
  EXPECT_THROW(bytes(split), OutOfMemory);
}

/// Makes the groups 2 x 2 x 8.
void make_planar(Call& c) {
  c.groups.a.type = c.groups.b.type = DType::planar_bf16;
  c.groups.d_type = complex64;
  c.groups.most_k = 8;
  c.groups.imaginary = c.imaginary.data();
  for (GroupDescription& group : c.descriptions) group.m = group.n = 2;
  c.imaginary.fill({.a = &c.input[64], .b = &c.input[64]});
}

TEST(DeviceGroups, RefusesBadComplexGroups) {
  expect_refusals({
      {[](Call& c) { c.groups.conjugate_b = true; }, "`b` is bf16, and a real input has no conjugate"},
      {[](Call& c) { c.groups.imaginary = c.imaginary.data(); }, "`imaginary` is given"},
      {[](Call& c) { c.groups.d_type = complex64; }, "`d_type` is complex64"},
      {[](Call& c) { make_planar(c), c.groups.b.type = bf16; }, "`a.type` is planar_bf16 and `b.type` is bf16"},
      {[](Call& c) { make_planar(c), c.groups.c_type = fp32; }, "`c_type` is fp32, but must be complex64"},
      {[](Call& c) { make_planar(c), c.groups.most_k.reset(); }, "`most_k` is unset"},
      {[](Call& c) { make_planar(c), c.groups.most_n = 1 << 30; }, "`most_n` is 1073741824"},
      {[](Call& c) { make_planar(c), c.groups.imaginary = nullptr; }, "`imaginary` is null"},
      {[](Call& c) { make_planar(c), c.options.activation = Activation::relu; }, "`activation` is relu"},
      {[](Call& c) { make_planar(c), c.descriptions[1].k = 9; }, "group 1: `k` is 9, but must be from 0 to 8"},
      {[](Call& c) { make_planar(c), c.imaginary[1].b = nullptr; }, "group 1: `b` (planar_bf16 [8, 2]) has elements"},
      {[](Call& c) { make_planar(c), c.imaginary[1].d = c.out.data(); }, "group 1: `imaginary.d` is given"},
      {[](Call& c) { make_planar(c), c.imaginary[1].beta = 1; }, "group 1: `beta` is complex"},
  });
}

TEST(DeviceGroups, TheEmulatorReportsAnAddressThatIsNull) {
  const Emulation emulation("sm_90a");
  const auto run_with = [](auto change) {
    Call call;
    make_planar(call);
    change(call);
    grouped_gemm(call.groups);
  };
  EXPECT_NO_THROW(run_with([](Call&) {}));
  EXPECT_THROW(run_with([](Call& c) { c.descriptions[1].d.data = nullptr; }), KernelFault);
  EXPECT_THROW(run_with([](Call& c) { c.groups.bias_type = DType::planar_bf16, c.descriptions[1].bias = {&c.input}; }),
               KernelFault);
}

TEST(DeviceGroups, ShortBlocksNeedTensorCoresThatApplyThem) {
  const auto bytes = [](const char* gpu, bool is_proven, const GroupInput& input, const GemmChoices& choices = {}) {
    const auto driver = std::make_shared<ScriptedDriver>();
    driver->description = describe_target(gpu);
    driver->description.is_proven = is_proven;
    const DriverOverride scripted(Device::cpu(), driver);
    Call call;
    scale(call, input, input);
    return grouped_workspace_bytes(call.groups, {}, choices);
  };
  GroupInput of_rubin = nvfp4;
  of_rubin.scale_type = DType::ue5m3;
  EXPECT_THAT([&] { bytes("sm_90a", true, mxfp8); }, is_refused_with("take no such scales"));
  EXPECT_THAT([&] { bytes("B200", true, of_rubin); }, is_refused_with("take no such scales"));
  EXPECT_THAT([&] { bytes("B200", false, nvfp4); }, is_refused_with("Run `tilery selftest`"));
  EXPECT_THAT([&] { bytes("B200", true, nvfp4, {.kernel = "portable"}); }, is_refused_with("`kernel` is portable"));
  EXPECT_GT(bytes("B200", true, nvfp4), 0);
  EXPECT_GT(bytes("B200", false, nvfp4, {.kernel = "sm100_pair"}), 0);
  EXPECT_GT(bytes("Rubin", true, of_rubin), 0);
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
