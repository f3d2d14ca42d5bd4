#include "plan/convert_kernels.h"

#include <algorithm>
#include <array>
#include <span>

#include "convert/interleaved.h"
#include "core/format.h"
#include "core/text.h"
#include "plan/entry_point.h"

namespace tilery {
namespace {

/// Of those that have a kernel for each type. The first word names the function.
constexpr std::array conversion_names{"measure",         "quantize",   "quantize_strips",
                                      "quantize_blocks", "dequantize", "dequantize_mapped"};

bool writes_scales_and_codes(Conversion conversion) {
  return conversion == Conversion::quantize_strips || conversion == Conversion::quantize_blocks;
}

void add_configs(std::vector<ConvertConfig>& configs, Conversion conversion, bool wide, Coverage coverage) {
  constexpr std::array values{bf16, fp16, fp32};
  std::vector<DType> elements{DType::uint8};
  std::vector<DType> scales{DType::uint8};
  if (conversion != Conversion::measure) elements.assign(std::begin(element_types), std::end(element_types));
  if (writes_scales_and_codes(conversion)) {
    std::erase(elements, DType::uint8);  // It needs zeros, which are only ever given.
    scales.assign(std::begin(scale_types), std::end(scale_types));
  }
  const auto add = [&](std::size_t value, std::size_t element, std::size_t scale) {
    configs.push_back({conversion, values[value % values.size()], elements[element % elements.size()],
                       scales[scale % scales.size()], wide});
  };
  if (coverage == Coverage::whole) {
    for (std::size_t i = 0; i < values.size() * elements.size() * scales.size(); ++i)
      add(i, i / values.size(), i / values.size() / elements.size());
    return;
  }
  const auto turn = static_cast<std::size_t>(conversion) + (wide ? 1 : 0);
  for (std::size_t i = 0; i < std::max(values.size(), elements.size()); ++i) add(i + turn, i, i + turn * turn);
}

}  // namespace

KernelSource convert_source(const ConvertConfig& c) {
  if (c == convert_scales_config) {
    return entry_point("tilery_convert_scales", "convert/convert_scales.cuh", "ConvertParams", interleaved::tile_rows,
                       "convert_scales");
  }
  const std::string_view conversion = conversion_names[static_cast<std::size_t>(c.conversion)];
  const std::string_view function = conversion.substr(0, conversion.find('_'));
  const std::string name =
      concat("tilery_", conversion, '_', c.values, c.conversion != Conversion::measure ? concat('_', c.element) : "",
             writes_scales_and_codes(c.conversion) ? concat('_', c.scale) : "", c.wide ? "" : "_strided");
  return entry_point(name, concat("convert/", function, ".cuh"), "ConvertParams", static_cast<int>(c.most_threads()),
                     concat(function, "<ConvertConfig{Conversion::", conversion, ", ", c.values, ", DType::", c.element,
                            ", DType::", c.scale, ", ", std::boolalpha, c.wide, "}>"));
}

bool serves(const ConvertConfig& config, const Format& format) {
  return config.conversion == Conversion::measure || config == convert_scales_config ||
         (config.element == format.element &&
          (!writes_scales_and_codes(config.conversion) || config.scale == format.scale));
}

std::vector<ConvertConfig> convert_configs(Coverage coverage) {
  std::vector<ConvertConfig> configs;
  for (std::size_t index = 0; index < conversion_names.size(); ++index) {
    const auto conversion = static_cast<Conversion>(index);
    add_configs(configs, conversion, true, coverage);
    if (!writes_scales_and_codes(conversion)) add_configs(configs, conversion, false, coverage);
  }
  configs.push_back(convert_scales_config);
  return configs;
}

}  // namespace tilery
