// What `quantize` and `dequantize` compute, on the CPU, and what they refuse. The kernels are tested in the emulator.
#include "tilery/quantize.h"

#include <cmath>
#include <random>

#include "core/format.h"
#include "core/text.h"
#include "ops/check_quantized.h"
#include "ops/gpu_fixture.h"
#include "reference/numbers.h"
#include "refusal.h"

namespace tilery {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::IsNan;
using Codes = std::vector<std::uint8_t>;
using Floats = std::vector<float>;

/// A matrix of zeros, with the tensors of its quantized form.
struct Sample {
  Sample(std::int64_t rows, std::int64_t columns, const Format& format)
      : values(rows * columns),
        codes(rows * columns),
        scales(4 * rows * columns),
        x(values.data(), fp32, {rows, columns}) {
    const QuantizedLayout layout = quantized_layout(x.shape, format);
    q = {.codes = {codes.data(), layout.codes_type, layout.codes_shape},
         .scales = {scales.data(), layout.scales_type, layout.scales_shape},
         .format = format,
         .columns = columns};
    if (layout.has_global_scale) q.global_scale = TensorView(&global_scale, fp32, {});
  }
  Sample(const Sample&) = delete;
  Sample& operator=(const Sample&) = delete;

  void put(std::size_t first, const Floats& some) {
    std::ranges::copy(some, values.begin() + static_cast<long>(first));
  }

  Floats round_trip(const QuantizeOptions& options = {}) {
    quantize(x, q, options);
    Floats back(values.size());
    dequantize(q, {back.data(), fp32, x.shape});
    return back;
  }

  [[nodiscard]] double scale(int index) const {
    const auto* bytes = reinterpret_cast<const std::byte*>(scales.data());
    return reference::load(q.format.scale, bytes + index * size_bytes(q.format.scale));
  }

  Floats values;
  Codes codes;
  Codes scales;
  float global_scale = 0;
  TensorView x;
  Quantized q;
};

template <class T>
std::vector<T> part(const std::vector<T>& all, long first, long count) {
  return {all.begin() + first, all.begin() + first + count};
}

TEST(Quantize, GivesTheNvfp4BytesOfModelOpt) {
  Sample s(1, 48, formats::nvfp4);
  s.put(0, {2.625, -1.3125, 0.4375, 0.3, -0.1, 1, -2, 0});
  s.put(16, {0.7, -0.35, 0.1, 0.5});
  const Floats back = s.round_trip();
  EXPECT_EQ(s.global_scale, 0x1p-10F);
  EXPECT_THAT(part(s.scales, 0, 3), ElementsAre(0x7e, 0x6f, 0x38));
  EXPECT_THAT(part(s.codes, 0, 10), ElementsAre(0xd7, 0x12, 0x48, 0x0e, 0, 0, 0, 0, 0xd7, 0x62));
  EXPECT_THAT(part(back, 0, 8), ElementsAre(2.625, -1.3125, 0.4375, 0.21875, 0, 0.875, -1.75, 0));
  EXPECT_THAT(part(back, 16, 4), ElementsAre(0.703125, -0.3515625, 0.1171875, 0.46875));

  s.global_scale = 0x1p-11F;  // Too small for the first block, which is clipped.
  EXPECT_EQ(s.round_trip({.given_global_scale = true})[0], 1.3125);
  EXPECT_THAT(part(s.scales, 0, 2), ElementsAre(0x7e, 0x77));
}

TEST(Quantize, GivesTheFp8BytesOfModelOpt) {
  Sample s(1, 4, formats::fp8);
  s.put(0, {3.5, -1, 0.3, 0.01});
  EXPECT_THAT(s.round_trip(), ElementsAre(3.5, -1, 0.3125, 0.009765625));
  EXPECT_THAT(s.codes, ElementsAre(0x7e, 0xf0, 0x62, 0x3a));
  EXPECT_EQ(s.scale(0), 0x1p-7);
}

TEST(Quantize, GivesTheBlocksOfDeepSeek) {
  for (const DType scale : {fp32, DType::ue8m0}) {
    Sample s(130, 128, {DType::e4m3, scale, {128, 128}});
    s.put(0, {3.5, -1, 0.3});
    s.put(128 * 128, {1, -0.5, 0.3});
    s.round_trip();
    EXPECT_EQ(s.scale(0), 0x1p-7);
    EXPECT_EQ(s.scale(1), scale == fp32 ? 1.0F / 448 : 0x1p-8F);
    EXPECT_THAT(part(s.codes, 0, 3), ElementsAre(0x7e, 0xf0, 0x62));
    EXPECT_EQ(part(s.codes, 128 * 128, 3), (scale == fp32 ? Codes{0x7e, 0xf6, 0x70} : Codes{0x78, 0xf0, 0x6a}));
  }
}

TEST(Quantize, FollowsEachRuleForPowersOfTwo) {
  const std::pair<float, Codes> table[] = {
      {4, {127, 127, 127}},    {6, {127, 127, 127}}, {std::nextafter(6.0F, 7.0F), {128, 127, 127}},
      {6.99, {128, 127, 127}}, {7, {128, 127, 128}}, {8, {128, 128, 128}},
      {0x1p-140F, {0, 0, 0}}};
  for (const auto& [amax, wanted] : table) {
    Sample s(1, 32, formats::mxfp4);
    s.put(0, {-amax, 0});
    Codes got;
    for (const ScaleRule rule : {ScaleRule::round_up, ScaleRule::floor, ScaleRule::compressed_tensors}) {
      s.round_trip({.scale_rule = rule});
      got.push_back(s.scales[0]);
    }
    EXPECT_EQ(got, wanted) << amax;
  }
}

TEST(Dequantize, ReadsPackedCheckpoints) {
  const auto read = [](Codes codes, const Format& format, const TensorView& scale,
                       std::optional<TensorView> zero = {}) {
    std::vector<double> values(8);
    dequantize({.codes = {codes.data(), DType::uint8, {1, 4}}, .scales = scale, .format = format, .zeros = zero},
               {values.data(), fp64, {1, 8}});
    return values;
  };
  const float half = 0.5;
  const std::uint8_t eighth = 0x7c;
  const std::uint8_t three = 3;
  EXPECT_THAT(read({0x21, 0xf7, 0x8c, 0x53}, formats::mxfp4, {&eighth, DType::uint8, {1, 1}}),
              ElementsAre(0.0625, 0.125, 0.75, -0.75, -0.25, 0, 0.1875, 0.375));
  EXPECT_THAT(read({0x10, 0x86, 0xa9, 0xfc}, formats::int4, {&half, fp32, {1, 1}}),
              ElementsAre(-4, -3.5, -1, 0, 0.5, 1, 2, 3.5));
  EXPECT_THAT(
      read({0xf0, 0x33, 0x33, 0x33}, formats::int4, {&half, fp32, {1, 1}}, TensorView(&three, DType::uint8, {1, 1})),
      ElementsAre(-1.5, 6, 0, 0, 0, 0, 0, 0));
}

TEST(Quantize, ZerosStayZeroAndNeitherNanNorInfinityVanishes) {
  for (const auto& [name, format] : format_presets()) {
    SCOPED_TRACE(name);
    Sample s(129, 16, format);
    EXPECT_THAT(s.round_trip(), Each(0));
    EXPECT_EQ(s.scale(0), format.scale == DType::ue8m0 ? 0x1p-127 : 1);
    for (const float bad : {NAN, -INFINITY}) {
      s.put(3, {bad});
      const Floats back = s.round_trip();
      EXPECT_THAT(s.scale(0), IsNan());
      EXPECT_THAT(part(back, 0, 16), Each(IsNan()));
      EXPECT_EQ(std::isnan(back.back()), name == "fp8" || name == "nvfp4");
    }
  }
}

TEST(Quantize, GivenScalesSaturateAndRoundBeforeTheZeroIsAdded) {
  const float two = 2;
  const std::uint8_t zero = 127;
  Sample s(1, 6, {DType::uint8, fp32, {}});
  s.put(0, {1, 3, 1000, -INFINITY, NAN, -3});
  s.q.scales = {&two, fp32, {}};
  s.q.zeros = TensorView(&zero, DType::uint8, {});
  EXPECT_THAT(s.round_trip({.given_scales = true}), ElementsAre(0, 4, 256, -254, 0, -4));
  s.q.format = formats::fp8;
  s.q.zeros.reset();
  EXPECT_THAT(s.round_trip({.given_scales = true}), ElementsAre(1, 3, 896, -896, IsNan(), -3));
}

TEST(Quantize, NoValueMovesByMoreThanHalfAStepOfItsBlock) {
  std::mt19937 random(1);
  for (const auto& [name, format] : format_presets()) {
    Sample s(131, 259, format);
    for (float& value : s.values)
      value = std::ldexp(std::normal_distribution<float>()(random), static_cast<int>(random() % 6));
    const Floats back = s.round_trip();
    const u32 top = numbers::encode(format.element, INFINITY);
    const double step = numbers::decode(format.element, top) - numbers::decode(format.element, top - 1);
    for (int i = 0; i < std::ssize(back); ++i) {
      const auto block =
          static_cast<int>(i / 259 / format.block.rows * s.q.scales.shape[1] + i % 259 / format.block.columns);
      const double scale = s.scale(block) * (s.q.global_scale ? s.global_scale : 1);
      ASSERT_LE(std::abs(back[i] - s.values[i]), 0.50001 * step * scale) << name << ' ' << i;
    }
  }
}

TEST(Quantize, ATransposedViewIsTheSameMemory) {
  Sample s(3, 35, formats::mxfp4);
  for (std::size_t i = 0; i < s.values.size(); ++i) s.values[i] = std::sin(static_cast<float>(i));
  const Floats wanted = s.round_trip();
  s.codes.assign(s.codes.size(), 0);
  EXPECT_EQ(s.q.transposed().shape(), (Dims{35, 3}));
  quantize(s.x.transposed(), s.q.transposed());
  dequantize(s.q.transposed(), s.x.transposed());
  EXPECT_EQ(s.values, wanted);
}

TEST(CheckQuantized, TakesScalesAsUsersHaveThem) {
  const struct {
    Format format;
    Dims given;
    Dims strides;  // Empty if it is refused.
  } table[] = {{formats::fp8, {}, {0, 0, 0}},
               {formats::fp8, {1}, {0, 0, 0}},
               {formats::fp8, {1, 1}, {0, 0, 0}},
               {formats::fp8, {2}, {1, 0, 0}},
               {formats::fp8, {130}, {}},
               {formats::fp8_row, {130}, {0, 1, 0}},
               {formats::fp8_row, {130, 1}, {0, 1, 0}},
               {formats::fp8_row, {2, 130}, {130, 1, 0}},
               {formats::fp8_row, {}, {}},
               {formats::fp8_row, {1, 130, 1, 1}, {}},
               {formats::fp8_1x128, {130, 3}, {0, 3, 1}},
               {formats::fp8_1x128, {130, 1}, {}},
               {formats::fp8_128x128, {2, 2, 3}, {6, 3, 1}},
               {formats::fp8_128x128, {3, 2, 3}, {}},
               {{DType::e4m3, fp32, {whole_axis, 1}}, {300}, {0, 0, 1}}};
  char memory = 0;
  for (const auto& row : table) {
    SCOPED_TRACE(concat(row.format, ' ', row.given));
    const Quantized q{
        .codes = {&memory, DType::uint8, {2, 130, 300}}, .scales = {&memory, bf16, row.given}, .format = row.format};
    if (row.strides.size() > 0) {
      EXPECT_EQ(check_quantized("gemm", "a", q).scaling.scales.strides, row.strides);
    } else {
      EXPECT_THAT([&] { check_quantized("gemm", "a", q); },
                  is_refused_with(concat("must have the shape ", block_grid(q.shape(), q.format.block))));
    }
  }
}

TEST(Quantize, RefusesBeforeItWrites) {
  using Change = void (*)(Sample&, QuantizeOptions&);
#define CHANGE(statements) []([[maybe_unused]] Sample& s, [[maybe_unused]] QuantizeOptions& o) { statements; }
  const std::pair<Change, const char*> table[] = {
      {CHANGE(s.q.scales = s.q.scales.transposed()), "`out.scales` (fp32 [2, 4]) must have the shape [4, 2]"},
      {CHANGE(s.q.scales.dtype = DType::uint8), "must have the type fp32, bf16, fp16 or ue8m0"},
      {CHANGE(s.q.scales.dtype = bf16), "is to be written, so it must have the type fp32"},
      {CHANGE(s.q.scales.device = Device::cuda()), "is on cuda:0, but the codes are on cpu"},
      {CHANGE(s.q.scales.writable = false), "`out.scales` (fp32 [4, 2]) is read-only"},
      {CHANGE(s.q.scales.strides[0] = 0), "some of its elements overlap"},
      {CHANGE(s.q.codes.dtype = DType::e5m2), "must have the type e4m3 for fp8_1x128, or uint8"},
      {CHANGE(s.q.codes.data = s.x.data), "overlaps `x`"},
      {CHANGE(s.q.codes.data = nullptr), "`out.codes` (e4m3 [4, 200]) has elements, but its address is null"},
      {CHANGE(s.q.columns = 199), "said to have 199 columns"},
      {CHANGE(s.q.format.block.rows = 0), "each side of a block must be 1 or more"},
      {CHANGE(s.q.format.element = bf16), "elements must be e4m3, e5m2"},
      {CHANGE(s.q.zeros = s.q.scales), "applies to integer elements"},
      {CHANGE(s.q.format.element = s.q.codes.dtype = DType::uint8), "computed scales are symmetric"},
      {CHANGE(s.q.global_scale = s.q.scales), "must be one fp32 element"},
      {CHANGE(s.q.global_scale = TensorView(&s.global_scale, fp32, {})), "computed only for ue4m3 and ue5m3"},
      {CHANGE(s.x.shape[0] = 3), "and `out` (fp8_1x128 [4, 200]) must have the same shape"},
      {CHANGE(s.x.dtype = DType::int32), "must be bf16, fp16, fp32 or fp64"},
      {CHANGE(o.scale_rule = ScaleRule::floor), "applies only where ue8m0 scales are computed"},
      {CHANGE(o.given_global_scale = true), "has no global scale"},
      {CHANGE(o.stream = reinterpret_cast<Stream>(&s)), "`stream` applies to GPU kernels"},
  };
#undef CHANGE
  for (const auto& row : table) {
    Sample s(4, 200, formats::fp8_1x128);
    s.put(0, {1});
    QuantizeOptions options;
    row.first(s, options);
    EXPECT_THAT([&] { quantize(s.x, s.q, options); }, is_refused_with(row.second));
    EXPECT_THAT(s.codes, Each(0));
    EXPECT_THAT(s.scales, Each(0));
  }
}

TEST(Formats, AreNamed) {
  for (const auto& [name, format] : format_presets()) EXPECT_EQ(concat(parse_format(name, "")), name);
  EXPECT_EQ(concat(Format{DType::e2m1, DType::ue5m3, {1, whole_axis}}), "Format(e2m1, ue5m3, 1xall)");
  EXPECT_THAT([] { parse_format("fp4", "`format`"); }, is_refused_with("\"fp4\", but must be fp8, fp8_row"));
}

using QuantizeOnGpu = OnRecordedGpu;

TEST_F(QuantizeOnGpu, QueuesItsWorkWithNoAllocationOrCopyAndLoadsOnce) {
  const Quantized q{.codes = tensor({4096, 2048}, DType::uint8),
                    .scales = tensor({4096, 256}, DType::e4m3),
                    .format = formats::nvfp4,
                    .global_scale = tensor({}, fp32)};
  const auto stream = reinterpret_cast<Stream>(address(99));
  for (int call = 0; call < 2; ++call) quantize(tensor({4096, 4096}), q, {.stream = stream});
  EXPECT_THAT(driver->loads, ElementsAre("tilery_measure_bf16", "tilery_quantize_strips_bf16_e2m1_ue4m3"));
  EXPECT_THAT(driver->launches, Each(testing::Field(&RecordingDriver::Launch::stream, stream)));
  EXPECT_THAT(driver->allocations, testing::IsEmpty());
  EXPECT_EQ(driver->copies, 0);
}

TEST_F(QuantizeOnGpu, RefusesWhatNoKernelServes) {
  Quantized q{.codes = tensor({2, 8, 8}, DType::e4m3), .scales = tensor({8}, fp32), .format = formats::fp8_row};
  EXPECT_THAT([&] { quantize(tensor({2, 8, 8}), q); },
              is_refused_with("cannot broadcast. Give it the shape [2, 8, 1]"));
  EXPECT_THAT([&] { dequantize(q, tensor({2, 8, 8}, fp64)); }, is_refused_with("must be bf16, fp16 or fp32"));
  driver->description.capability = 60;
  EXPECT_THROW(dequantize(q, tensor({2, 8, 8})), Unavailable);
  EXPECT_THAT(driver->launches, testing::IsEmpty());
}

}  // namespace
}  // namespace tilery
