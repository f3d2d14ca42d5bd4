#include "core/format.h"
#include "core/text.h"
#include "plan/convert_kernels.h"
#include "runtime/driver.h"
#include "trial/quantize_trial.h"

namespace tilery {
namespace {

QuantizeCase case_for(const ConvertConfig& config) {
  QuantizeCase c{.shape = {2, 13, config.wide ? 208 : 37},
                 .format = {config.element, config.scale, {1, 32}},
                 .values = config.values};
  switch (config.conversion) {
    case Conversion::measure:
      c.format = {DType::e4m3, fp32, {}};
      c.one_scale = true;
      break;
    case Conversion::quantize_blocks:
      c.format.block = {1, whole_axis};
      c.shape[-1] = 528;
      [[fallthrough]];
    case Conversion::quantize_strips:
      c.has_global_scale = c.options.given_global_scale = numbers::takes_global_scale(config.scale);
      break;
    case Conversion::convert_scales: return {.shape = {130, 96}, .format = formats::nvfp4, .interleaves = true};
    case Conversion::dequantize_mapped:
      c.has_group_index = !config.wide;
      c.interleaves = config.wide || static_cast<int>(config.element) % 2 == 0;
      [[fallthrough]];
    default:
      c.format.scale = scale_types[(static_cast<int>(config.element) + (config.wide ? 1 : 0)) % std::size(scale_types)];
      c.options.given_scales = true;
      c.has_zeros = numbers::is_integer(config.element);
  }
  return c;
}

std::vector<QuantizeCase> layout_cases() {
  using namespace formats;
  constexpr Storage padded{.line_padding = 16, .batch_padding = 16};
  constexpr Storage shifted{.offset = 1};
  constexpr Storage columns{.column_major = true};
  constexpr Storage reversed{.line_step = -1, .batch_step = -1};
  std::vector<QuantizeCase> cases{
      {.shape = {2, 3, 5, 272},
       .format = fp8_1x128,
       .values_storage = padded,
       .codes_storage = reversed,
       .scales_storage = columns},
      {.shape = {9, 272}, .format = fp8_1x128, .values_storage = shifted},
      {.shape = {9, 272}, .format = fp8_1x128, .codes_storage = shifted},
      {.shape = {2, 9, 130}, .format = fp8_1x128, .values_storage = columns, .codes_storage = columns},
      {.shape = {400}, .format = fp8_1x128},
      {.shape = {12, 48}, .format = fp8_row},
      {.shape = {3, 7168}, .format = fp8_row, .values_storage = reversed},
      {.shape = {2, 49168}, .format = fp8_row},  // Too long for a team.
      {.shape = {3, 130, 144}, .format = fp8, .one_scale = true},
      {.shape = {2, 250, 272}, .format = fp8},
      {.shape = {2, 61, 67}, .format = fp8},
      {.shape = {23, 112}, .format = {DType::e4m3, fp32, {10, 48}}},
      {.shape = {70, 112}, .format = {DType::e4m3, fp32, {50, 48}}},
      {.shape = {20, 32}, .format = {DType::e4m3, fp32, {whole_axis, 1}}},
      {.shape = {9, 33}, .format = {DType::e2m1, DType::ue5m3, {2, 3}}},
      {.shape = {9, 64}, .format = {DType::e4m3, DType::ue8m0, {1, 32}}, .options = {.given_global_scale = true}},
      {.shape = {9, 64}, .format = fp8_1x128, .options = {.given_global_scale = true}},
      {.shape = {9, 64}, .format = fp8, .options = {.given_scales = true}, .one_scale = true, .scales_type = bf16},
      {.shape = {12, 64}, .format = mxfp4, .options = {.scale_rule = ScaleRule::floor}},
      {.shape = {12, 64}, .format = mxfp4, .options = {.scale_rule = ScaleRule::compressed_tensors}},
      {.shape = {3, 0}, .format = fp8_row},
      {.shape = {0, 16}, .format = nvfp4},
      {.shape = {0, 2, 16}, .format = fp8, .values_storage = {.line_alignment = 16}, .one_scale = true},
  };
  for (const NamedFormat& preset : format_presets()) cases.push_back({.shape = {130, 144}, .format = preset.format});
  return cases;
}

std::vector<QuantizeCase> mapped_cases() {
  using namespace formats;
  constexpr Storage columns{.column_major = true};
  constexpr QuantizeOptions given{.given_scales = true};
  return {
      {.shape = {7, 80}, .format = nvfp4, .interleaves = true},
      {.shape = {2, 3, 129, 160}, .format = mxfp4, .scales_storage = columns, .interleaves = true},
      {.shape = {256, 256}, .format = mxfp8, .interleaves = true},
      {.shape = {401}, .format = mxfp6, .interleaves = true},
      {.shape = {263, 80}, .format = {DType::e4m3, fp32, {2, 16}}, .interleaves = true},
      {.shape = {2, 131, 640}, .format = int4, .options = given, .has_zeros = true, .interleaves = true},
      {.shape = {3, 5, 16}, .format = fp8, .one_scale = true, .interleaves = true},
      {.shape = {0, 16}, .format = nvfp4, .interleaves = true},
      {.shape = {20, 512}, .format = int4, .options = given, .has_zeros = true, .has_group_index = true},
      {.shape = {2, 3, 5, 301}, .format = int4, .codes_storage = columns, .has_group_index = true},
      {.shape = {131, 97}, .format = nvfp4, .has_group_index = true, .interleaves = true},
      {.shape = {9, 64}, .format = fp8_row, .has_group_index = true},
  };
}

}  // namespace

std::vector<QuantizeCase> quantize_cases(Device device) {
  const bool on_gpu = device.kind != Device::Kind::cpu;
  if (!on_gpu && driver_for(device) == nullptr) return {};
  std::vector<QuantizeCase> cases;
  const auto add = [&](QuantizeCase test, const auto&... name) {
    test.name = concat(name...);
    cases.push_back(std::move(test));
  };
  for (const ConvertConfig& config : convert_configs(Coverage::pairwise))
    add(case_for(config), "quantize/", convert_source(config).name);
  for (int number = 0; const QuantizeCase& test : layout_cases()) add(test, "quantize/layout_", number++);
  for (int number = 0; const QuantizeCase& test : mapped_cases()) add(test, "quantize/mapped_", number++);
  if (!on_gpu) return cases;
  add({.shape = {1000, 7168}, .format = formats::nvfp4, .interleaves = true}, "large/quantize_mapped_interleaved");
  add({.shape = {1000, 7168}, .format = formats::int4, .has_group_index = true}, "large/quantize_mapped_group_index");
  for (const auto& [name, format] : format_presets()) {
    for (const DType values : {bf16, fp32})
      add({.shape = {1000, 7168}, .format = format, .values = values}, "large/quantize_", values, "_as_", name);
  }
  return cases;
}

}  // namespace tilery
