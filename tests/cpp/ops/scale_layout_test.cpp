// Interleaved scales and group indices: what they mean on the CPU, and who refuses them.
#include <array>
#include <cstdint>
#include <numeric>
#include <vector>

#include "ops/gpu_fixture.h"
#include "refusal.h"
#include "tilery/quantize.h"

namespace tilery {
namespace {

using testing::Each;
using testing::ElementsAre;

/// Ones, with a scale for each: 1, 2, 3 and so on along the rows.
struct Counting {
  static constexpr int rows = 130;
  static constexpr int columns = 6;

  Counting() { std::iota(scales.begin(), scales.end(), 1.0F); }
  Counting(const Counting&) = delete;
  Counting& operator=(const Counting&) = delete;

  std::vector<std::int8_t> codes = std::vector<std::int8_t>(rows * columns, 1);
  std::vector<float> scales = std::vector<float>(rows * columns);
  std::vector<float> tiles = std::vector<float>(2048, -1);
  Quantized x{.codes = {codes.data(), DType::int8, {rows, columns}},
              .scales = {scales.data(), fp32, {rows, columns}},
              .format = {DType::int8, fp32, {1, 1}}};
  Quantized out{.codes = x.codes,
                .scales = {tiles.data(), fp32, {2048}},
                .format = x.format,
                .scale_layout = ScaleLayout::interleaved};
};

TEST(ConvertScales, PutsEachWhereCublasLooksForIt) {
  Counting c;
  EXPECT_EQ(quantized_layout(c.x.shape(), c.x.format, ScaleLayout::interleaved).scales_shape, (Dims{256, 8}));
  convert_scales(c.x, c.out);
  const std::array<int, 3> places[] = {{0, 3, 3},   {32, 0, 4},     {1, 0, 16},    {127, 3, 511},
                                       {0, 4, 512}, {128, 0, 1024}, {129, 5, 1553}};
  for (const auto& [row, column, offset] : places) EXPECT_EQ(c.tiles[offset], 6 * row + column + 1) << offset;
  EXPECT_EQ(std::ranges::count(c.tiles, 0), 2048 - 130 * 6);

  const std::vector<float> before = c.scales;
  std::ranges::fill(c.scales, 0);
  convert_scales(c.out.transposed(), c.x);
  EXPECT_EQ(c.scales, before);
}

TEST(ConvertScales, RefusesBeforeItWrites) {
  using Change = void (*)(Counting&);
  const std::pair<Change, const char*> table[] = {
      {[](Counting& c) { c.out.scales.shape = {780}; }, "dense, with as many elements as [256, 8]"},
      {[](Counting& c) { c.out.scales = TensorView(c.tiles.data(), fp32, {8, 256}).transposed(); }, "must be dense"},
      {[](Counting& c) { c.out.scales.dtype = bf16; }, "must have the type of `x.scales`, fp32"},
      {[](Counting& c) { c.out.scales.writable = false; }, "is read-only"},
      {[](Counting& c) { c.x.scales.data = c.tiles.data(); }, "overlaps `x.scales`"},
      {[](Counting& c) { c.out.codes.shape[0] = 129; }, "but `out` is Format(int8, fp32, 1x1), stored as [129, 6]"},
      {[](Counting& c) { c.out.format.scale = bf16; }, "but `out` is Format(int8, bf16, 1x1)"},
  };
  for (const auto& [change, message] : table) {
    Counting c;
    change(c);
    EXPECT_THAT([&] { convert_scales(c.x, c.out); }, is_refused_with(message));
    EXPECT_THAT(c.tiles, Each(-1));
  }
}

TEST(GroupIndex, IsClampedAndMayNotBeOverwritten) {
  Counting c;
  c.x.codes.shape[0] = c.x.scales.shape[0] = 1;
  std::array<std::int32_t, 6> index{4, INT32_MIN, 6, -1, INT32_MAX, 2};
  c.x.group_index = TensorView(index.data(), DType::int32, {6});
  std::array<float, 6> values{};
  dequantize(c.x, {values.data(), fp32, {1, 6}});
  EXPECT_THAT(values, ElementsAre(5, 1, 6, 1, 6, 3));

  const TensorView on_index(index.data(), fp32, {1, 6});
  EXPECT_THAT([&] { dequantize(c.x, on_index); }, is_refused_with("overlaps `x.group_index`"));
  const TensorView b(c.tiles.data(), fp32, {6, 6});
  EXPECT_THAT([&] { gemm(c.x, b, on_index); }, is_refused_with("overlaps `a.group_index`"));
}

using ScaleLayoutOnGpu = OnRecordedGpu;

TEST_F(ScaleLayoutOnGpu, AConversionIsOneLaunchOnTheStream) {
  const Quantized x{
      .codes = tensor({2, 130, 48}, DType::uint8), .scales = tensor({130, 6}, DType::e4m3), .format = formats::nvfp4};
  Quantized out = x;
  out.scales = tensor({4096}, DType::uint8);
  out.scale_layout = ScaleLayout::interleaved;
  const auto stream = reinterpret_cast<Stream>(address(99));
  convert_scales(x, out, {.stream = stream});
  EXPECT_THAT([&] { convert_scales(out, x); }, is_refused_with("cannot broadcast. Give it the shape [2, 130, 6]"));
  EXPECT_THAT(driver->launches, ElementsAre(testing::Field(&RecordingDriver::Launch::stream, stream)));
  EXPECT_THAT(driver->allocations, testing::IsEmpty());
}

TEST_F(ScaleLayoutOnGpu, APlanRefusesWhatItWasNotMadeFor) {
  const Quantized a{
      .codes = tensor({128, 512}, DType::e4m3), .scales = tensor({128, 4}, fp32), .format = formats::fp8_1x128};
  const TensorView b = tensor({64, 512}, DType::e4m3).transposed();
  const TensorView d = tensor({128, 64});
  const GemmPlan plan = plan_gemm(a, b, d);
  Quantized interleaved = a;
  interleaved.scale_layout = ScaleLayout::interleaved;
  EXPECT_THAT([&] { plan.run(interleaved, b, d); }, is_refused_with("with interleaved scales, but the plan was made"));
  Quantized indexed = a;
  indexed.group_index = tensor({512}, DType::int32);
  EXPECT_THAT([&] { plan.run(indexed, b, d); }, is_refused_with("with a group index, but the plan was made"));
  EXPECT_THAT(driver->launches, testing::IsEmpty());
}

}  // namespace
}  // namespace tilery
