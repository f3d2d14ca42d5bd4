// What only the C++ functions have. The Python tests cover the shapes, the types and their refusals.
#include "tilery/grouped.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <vector>

#include "reference/host_matrix.h"
#include "refusal.h"
#include "tilery/moe.h"
#include "trial/scripted_driver.h"

namespace tilery {
namespace {

using reference::HostMatrix;
using testing::ElementsAre;

TEST(Grouped, FactorsOfAGroupMultiplyThoseOfTheCall) {
  HostMatrix a(fp32, {3, 1}, {1, 2, 3});
  HostMatrix b(fp32, {2, 1, 1}, {10, 100});
  HostMatrix d(fp32, {3, 1}, {1, 1, 1});
  const std::array offsets{1, 2};
  const std::array factors{2.0F, 5.0F};
  const TensorView per_group(factors.data(), fp32, {2});
  grouped_gemm(a.view(), b.view(), {.offsets = TensorView(offsets.data(), DType::int32, {2})}, d.view(),
               {.c = d.view(), .alpha = 3, .beta = 0.5, .alphas = per_group, .betas = per_group});
  EXPECT_THAT(d.values(), ElementsAre(61, 3002.5, 0));
}

TEST(Grouped, AGatedActivationHalvesTheResultsShape) {
  HostMatrix a(fp32, {2, 3, 4});
  HostMatrix b(fp32, {4, 6});
  EXPECT_EQ(gemm_result_shape(a.view(), b.view(), Activation::swiglu), (Dims{2, 3, 3}));
  EXPECT_EQ(gemm_result_shape(a.view(), b.view(), Activation::silu), (Dims{2, 3, 6}));
}

class Workspaces : public testing::Test {
 protected:
  /// `call` takes a workspace, and `bytes` is what it was said to need.
  void expect_rules(const std::string& operation, std::size_t bytes, const std::function<void(Workspace)>& call) {
    ASSERT_GT(bytes, 0);
    std::vector<std::byte> memory(bytes);
    EXPECT_THAT([&] { call({memory.data(), bytes - 1}); }, is_refused_with(operation + ": `workspace` holds"));
    EXPECT_THAT([&] { call({nullptr, bytes}); }, is_refused_with("its address is null"));
    EXPECT_THAT([&] { call({out.view().data, bytes}); }, is_refused_with("`workspace` overlaps"));
    EXPECT_EQ(driver->launches, 0);
    call({memory.data(), bytes});
    EXPECT_GT(driver->launches, 0);
    EXPECT_TRUE(driver->buffers.empty());
    call({});
    EXPECT_EQ(driver->buffers.size(), 1);
  }

  std::shared_ptr<ScriptedDriver> driver = std::make_shared<ScriptedDriver>();
  DriverOverride scripted{Device::cpu(), driver};
  HostMatrix x{bf16, {8, 16}};
  HostMatrix weight{bf16, {2, 16, 16}};
  HostMatrix out{bf16, {8, 16}};
};

TEST_F(Workspaces, OfSharedTensors) {
  const std::array ends{3, 8};
  const GroupSizes sizes{.offsets = TensorView(ends.data(), DType::int32, {2})};
  expect_rules(
      "grouped_gemm", grouped_workspace_bytes(x.view(), weight.view(), sizes, out.view()),
      [&](Workspace workspace) { grouped_gemm(x.view(), weight.view(), sizes, out.view(), {.workspace = workspace}); });
}

TEST_F(Workspaces, OfAList) {
  const std::array groups{GemmGroup{x.view(), weight.view({16, 16}, {16, 1}), out.view()}};
  expect_rules("grouped_gemm", grouped_workspace_bytes(groups),
               [&](Workspace workspace) { grouped_gemm(groups, {.workspace = workspace}); });
}

TEST_F(Workspaces, OfALayer) {
  HostMatrix down(bf16, {2, 16, 8});
  HostMatrix ids(DType::int64, {8, 2});
  HostMatrix weights(fp32, {8, 2});
  const Experts experts{weight.view(), down.view()};
  const Routing routing{ids.view(), weights.view()};
  expect_rules("moe", moe_workspace_bytes(x.view(), experts, routing, out.view()),
               [&](Workspace workspace) { moe(x.view(), experts, routing, out.view(), {.workspace = workspace}); });
}

}  // namespace
}  // namespace tilery
