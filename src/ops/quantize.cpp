#include "tilery/quantize.h"

#include <algorithm>
#include <array>

#include "core/format.h"
#include "core/text.h"
#include "ops/check_quantized.h"
#include "ops/memo.h"
#include "ops/quantize_launch.h"
#include "ops/quantize_validate.h"
#include "plan/convert_kernels.h"
#include "plan/targets.h"
#include "reference/quantize.h"

namespace tilery {
namespace {

void run(std::string_view operation, const std::shared_ptr<Driver>& driver, std::vector<ConvertLaunch> launches,
         Stream stream, Footprint footprint) {
  thread_local Memo<ConvertConfig, Kernel, 256> loaded;
  require_kernels_for(driver->gpu(), operation);
  // All are loaded first, so that nothing is written if one cannot be.
  std::array<Kernel, 3> kernels;
  for (std::size_t i = 0; i < launches.size(); ++i) {
    const ConvertConfig& config = launches[i].config;
    kernels.at(i) = loaded.get(driver, config, [&] { return driver->load(convert_source(config)); });
    if (launches[i].counters > 0) driver->reserve_counters();
  }
  for (std::size_t i = 0; i < launches.size(); ++i) {
    auto& [config, params, shape, counters] = launches[i];
    if (counters > 0) params.counters = driver->counters(stream, counters);
    footprint.counters = std::as_writable_bytes(std::span(params.counters, counters));
    driver->launch(kernels[i], shape, std::as_bytes(std::span(&params, 1)), stream, footprint);
  }
}

}  // namespace

QuantizedLayout quantized_layout(const Dims& shape, const Format& format, ScaleLayout scale_layout) {
  check_format(format, "quantize: `format`");
  if (shape.size() == 0 || std::ranges::min(shape) < 0)
    refuse("quantize: the shape is ", shape, ", but it needs at least one axis, and no negative size.");
  const bool is_packed = numbers::width_bits(format.element) == 4;
  const bool is_named = is_fp8(format.element) || format.element == DType::int8;
  QuantizedLayout layout{.codes_shape = shape,
                         .codes_type = is_named ? format.element : DType::uint8,
                         .scales_shape = block_grid(shape, format.block),
                         .scales_type = size_bytes(format.scale) > 1 ? format.scale : DType::uint8,
                         .has_global_scale = numbers::takes_global_scale(format.scale)};
  if (is_packed) layout.codes_shape[-1] = block_count(shape[-1], 2);
  if (scale_layout == ScaleLayout::interleaved) {
    layout.scales_shape = padded_to_tiles(layout.scales_shape);
  } else if (shape.size() == 1) {
    layout.scales_shape = {layout.scales_shape[-1]};
  }
  if (format.scale == DType::ue4m3) layout.scales_type = DType::e4m3;
  return layout;
}

void quantize(const TensorView& x, const Quantized& out, const QuantizeOptions& options) {
  const std::shared_ptr<Driver> driver = driver_for(x.device);
  const QuantizeOperands operands = validate_quantize(x, out, options, driver ? &driver->gpu() : nullptr);
  if (!driver) return reference::quantize(operands);
  const std::array inputs{&x, &out.scales, if_present(out.zeros), if_present(out.global_scale)};
  const std::array scales{operands.recipe ? &out.scales : nullptr,
                          operands.global_recipe ? &*out.global_scale : nullptr};
  run("quantize", driver, quantize_launches(operands, driver->gpu()), options.stream,
      {.inputs = inputs, .output = &out.codes, .more_outputs = scales});
}

void dequantize(const Quantized& x, const TensorView& out, const DequantizeOptions& options) {
  const std::shared_ptr<Driver> driver = driver_for(x.codes.device);
  const QuantizeOperands operands = validate_dequantize(x, out, options.stream, driver ? &driver->gpu() : nullptr);
  if (!driver) return reference::dequantize(operands);
  const std::array inputs{&x.codes, &x.scales, if_present(x.zeros), if_present(x.global_scale),
                          if_present(x.group_index)};
  run("dequantize", driver, dequantize_launches(operands), options.stream, {.inputs = inputs, .output = &out});
}

void convert_scales(const Quantized& x, const Quantized& out, const ConvertScalesOptions& options) {
  const std::shared_ptr<Driver> driver = driver_for(x.codes.device);
  const ConvertScalesOperands operands =
      validate_convert_scales(x, out, options.stream, driver ? &driver->gpu() : nullptr);
  if (!driver) return reference::convert_scales(operands);
  const std::array inputs{&x.scales};
  run("convert_scales", driver, convert_scales_launches(operands), options.stream,
      {.inputs = inputs, .output = &out.scales});
}

}  // namespace tilery
