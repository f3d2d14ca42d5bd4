#include "tilery/prepare.h"

#include <gmock/gmock.h>

#include <cstdint>
#include <numeric>
#include <vector>

#include "recording_driver.h"
#include "refusal.h"
#include "tilery/gemm.h"

namespace tilery {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

constexpr std::int64_t n = 70;
constexpr std::int64_t k = 256;

struct Weight {
  [[nodiscard]] Quantized on(Device device) {
    return {.codes = {codes.data(), DType::uint8, {n, k / 2}, device},
            .scales = {scales.data(), fp32, {n, k / 128}, device},
            .format = formats::int4};
  }

  std::vector<std::uint8_t> codes = std::vector<std::uint8_t>(n * k / 2);
  std::vector<float> scales = std::vector<float>(n * k / 128);
};

class Prepare : public testing::Test {
 protected:
  Prepare() {
    std::iota(weight.codes.begin(), weight.codes.end(), 0);
    std::iota(weight.scales.begin(), weight.scales.end(), 1);
  }

  TensorView storage(Device device = Device::cpu()) {
    return {memory.data(), DType::uint8, {static_cast<std::int64_t>(memory.size())}, device};
  }

  Weight weight;
  std::vector<std::uint8_t> memory = std::vector<std::uint8_t>(prepared_bytes(weight.on({})));
};

TEST_F(Prepare, GivesTheSameProductAndComesBack) {
  const Prepared prepared = prepare(weight.on({}), storage());
  std::vector<float> x(k);
  std::iota(x.begin(), x.end(), -100);
  std::vector<float> got(n);
  std::vector<float> expected(n);
  gemm(TensorView(x.data(), fp32, {k}), prepared.transposed(), TensorView(got.data(), fp32, {n}));
  gemm(TensorView(x.data(), fp32, {k}), weight.on({}).transposed(), TensorView(expected.data(), fp32, {n}));
  EXPECT_EQ(got, expected);

  Weight back;
  unprepare(prepared, back.on({}));
  EXPECT_EQ(back.codes, weight.codes);
  EXPECT_EQ(back.scales, weight.scales);
}

TEST_F(Prepare, RefusesStorageThatDoesNotServe) {
  const auto prepare_with = [&](auto change) {
    TensorView view = storage();
    change(view);
    return [this, view] { prepare(weight.on({}), view); };
  };
  EXPECT_THAT(prepare_with([](TensorView& view) { --view.shape[0]; }),
              is_refused_with("must be dense uint8 [17408] or longer"));
  EXPECT_THAT(prepare_with([&](TensorView& view) { view.data = &memory[1]; }),
              is_refused_with("at a multiple of 16 bytes"));
  EXPECT_THAT(prepare_with([](TensorView& view) { view.writable = false; }), is_refused_with("is read-only"));
  EXPECT_THAT(prepare_with([&](TensorView& view) { view.data = weight.codes.data(); }),
              is_refused_with("overlaps `codes`"));
  EXPECT_THAT(prepare_with([](TensorView& view) { view.device = Device::cuda(); }), is_refused_with("to one device"));
  EXPECT_THAT(memory, testing::Each(0));
}

TEST_F(Prepare, RefusesToComeBackAsAnotherKind) {
  const Prepared prepared = prepare(weight.on({}), storage());
  Weight back;
  Quantized out = back.on({});
  out.scales.dtype = bf16;
  EXPECT_THAT([&] { unprepare(prepared, out); }, is_refused_with("with bf16 scales, but `weight` is"));
}

TEST_F(Prepare, LeavesOneLaunchAndNoWorkspaceToEachCall) {
  const auto driver = std::make_shared<RecordingDriver>();
  const Device gpu = Device::cuda();
  const DriverOverride override(gpu, driver);
  std::vector<std::uint16_t> values(k);
  std::vector<std::uint16_t> result(n);
  const TensorView x(values.data(), bf16, {1, k}, gpu);
  const TensorView y(result.data(), bf16, {1, n}, gpu);
  const GemmChoices choices{.schedule = Schedule::data_parallel};

  const GemmPlan shuffling = plan_gemm(x, weight.on(gpu).transposed(), y, choices);
  EXPECT_THAT(shuffling.describe(), HasSubstr("b shuffled"));
  EXPECT_GE(shuffling.workspace_bytes(), memory.size());
  EXPECT_THAT([&] { shuffling.run(x, weight.on(gpu).transposed(), y); }, is_refused_with("or `prepare` the weight"));

  const Prepared prepared = prepare(weight.on(gpu), storage(gpu)).transposed();
  const GemmPlan plan = plan_gemm(x, prepared, y, choices);
  EXPECT_EQ(plan.workspace_bytes(), 0);
  EXPECT_THAT([&] { shuffling.run(x, prepared, y); }, is_refused_with("`b` is prepared int4"));
  plan.run(x, prepared, y);
  const auto named = [](const char* name) {
    return testing::Field(&RecordingDriver::Launch::kernel, StartsWith(name));
  };
  EXPECT_THAT(driver->launches,
              ElementsAre(named("tilery_shuffle_int4"), named("tilery_settle"), named("tilery_sm90_cooperative")));
}

}  // namespace
}  // namespace tilery
