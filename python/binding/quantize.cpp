#include "tilery/quantize.h"

#include <nanobind/stl/string_view.h>

#include <array>
#include <cstdint>
#include <optional>

#include "bindings.h"
#include "core/format.h"
#include "numbers/codes.h"
#include "quantized.h"
#include "queue.h"

namespace tilery::python {
namespace {

using namespace nb::literals;

/// The parts that the caller has supplied, and that are only read. Each may be None.
struct Given {
  nb::handle scales;
  nb::handle global_scale;
  nb::handle zeros;
};

OperandArrays given_output(nb::handle out, const Format& format, const Given& given) {
  const QuantizedObject& held = to_quantized(out, {"quantize", "out"});
  if (held.format != format)
    refuse("quantize: `format` is ", format, ", but `out` is ", held.format, ". Pass `out.format`.");
  const auto require_own = [](const char* name, nb::handle part, nb::handle own) {
    if (part.is_none() || part.is(own)) return;
    refuse("quantize: `", name, "` is not the array that `out` holds. Pass `out.", name,
           "` to have it read, or leave `", name, "` unset.");
  };
  require_own("scales", given.scales, held.scales);
  require_own("global_scale", given.global_scale, held.global_scale);
  require_own("zeros", given.zeros, held.zeros);
  const auto use = [](bool is_read) { return is_read ? Array::Use::read : Array::Use::write; };
  const bool scales_are_read = !given.scales.is_none();
  return {out,
          {"quantize", "out"},
          {.first = Array::Use::write,
           .scales = use(scales_are_read),
           .global_scale = use(scales_are_read || !given.global_scale.is_none())}};
}

OperandArrays new_output(const Array& x, const Format& format, const Given& given) {
  constexpr Subject result{"quantize", "result"};
  const QuantizedLayout layout = quantized_layout(x.view().shape, format);
  std::optional<Array> global_scale = optional_array(given.global_scale, {"quantize", "global_scale"});
  if (!global_scale && layout.has_global_scale && given.scales.is_none()) global_scale = x.empty({}, fp32, result);
  return {
      format,
      empty_codes(x, layout, result),
      given.scales.is_none() ? empty_scales(x, layout, format, result) : Array(given.scales, {"quantize", "scales"}),
      std::move(global_scale),
      optional_array(given.zeros, {"quantize", "zeros"}),
      x.view().shape[-1]};
}

nb::object run_quantize(nb::handle x_object, nb::handle format_object, nb::handle global_scale, nb::handle scales,
                        nb::handle zeros, nb::handle scale_rule, nb::handle out) {
  const Array x(x_object, {"quantize", "x"});
  const Format format = to_format(format_object, {"quantize", "format"});
  QuantizeOptions options{.given_scales = !scales.is_none(), .given_global_scale = !global_scale.is_none()};
  if (!scale_rule.is_none()) options.scale_rule = parse_scale_rule(to_text(scale_rule, {"quantize", "scale_rule"}));
  const Given given{scales, global_scale, zeros};
  const OperandArrays result = out.is_none() ? new_output(x, format, given) : given_output(out, format, given);

  Queue queue(x);
  options.stream = queue.stream();
  result.for_each([&](const Array& array) { queue.admit(array); });
  const Quantized& views = *result.ref().quantized;
  queue.run(views.codes.empty() ? views.scales : views.codes, [&] { quantize(x.view(), views, options); });
  result.mark_written();
  return result.object();
}

nb::object run_dequantize(nb::handle x_object, nb::handle dtype, nb::handle out) {
  if (const PreparedObject* weight = as_prepared(x_object)) return run_dequantize(unprepared(*weight), dtype, out);
  to_quantized(x_object, {"dequantize", "x"});
  const OperandArrays x(x_object, {"dequantize", "x"});
  const Quantized& views = *x.ref().quantized;
  const DType type = dtype.is_none()
                         ? fp32
                         : x.first().parse_dtype(dtype, {"dequantize", "dtype"}, std::array{bf16, fp16, fp32, fp64});
  const Array result = out.is_none() ? x.first().empty(views.shape(), type, {"dequantize", "result"})
                                     : Array(out, {"dequantize", "out"}, Array::Use::write);
  if (!dtype.is_none() && type != result.view().dtype)
    refuse("dequantize: `dtype` is ", type, ", but `out` is ", result.view(), ". Leave `dtype` unset.");

  Queue queue(x.first());
  x.for_each([&](const Array& array) { queue.admit(array); });
  queue.admit(result);
  queue.run(result.view(), [&] { dequantize(views, result.view(), {.stream = queue.stream()}); });
  if (!out.is_none()) result.mark_written();
  return result.object();
}

QuantizedObject run_convert_scales(nb::handle x_object, nb::handle layout_object) {
  constexpr std::string_view operation = "convert_scales";
  constexpr Subject layout{operation, "scale_layout"};
  QuantizedObject result = to_quantized(x_object, {operation, "x"});
  const OperandArrays x(x_object, {operation, "x"});
  const Quantized& from = *x.ref().quantized;
  Quantized to = from.is_transposed ? from.transposed() : from;
  to.scale_layout = parse_scale_layout(to_text(layout_object, layout), layout.text());
  const Dims shape = quantized_layout(to.shape(), to.format, to.scale_layout).scales_shape;
  const Array scales = Array(result.scales, {operation, "x"}).empty(shape, from.scales.dtype, {operation, "result"});
  to.scales = scales.view();

  Queue queue(x.first());
  x.for_each([&](const Array& array) { queue.admit(array); });
  queue.admit(scales);
  queue.run(to.scales, [&] { convert_scales(from, to, {.stream = queue.stream()}); });
  result.scales = scales.object();
  result.scale_layout = to.scale_layout;
  return result;
}

// The conversions of single numbers, so that the tests can hold them against published vectors.

DType to_number_type(std::string_view name) {
  const DType type = parse_dtype(name, "type");
  if (type == fp64 || type == DType::int32 || type >= DType::int64)
    refuse("type is ", type, ", which has no table of codes.");
  return type;
}

float decode(std::string_view type, std::uint32_t code) { return numbers::decode(to_number_type(type), code); }

std::uint32_t encode(std::string_view type, float value, bool saturate) {
  return numbers::encode(to_number_type(type), value,
                         saturate ? numbers::Overflow::saturate : numbers::Overflow::special);
}

std::uint32_t round_up_to_ue8m0(float value) { return numbers::encode_ue8m0(value, numbers::Rounding::up); }

}  // namespace

void bind_quantize(nb::module_& module) {
  module.def("quantize", run_quantize, "x"_a.none(), "format"_a.none(), "global_scale"_a.none(), "scales"_a.none(),
             "zeros"_a.none(), "scale_rule"_a.none(), "out"_a.none());
  module.def("dequantize", run_dequantize, "x"_a.none(), "dtype"_a.none(), "out"_a.none());
  module.def("convert_scales", run_convert_scales, "x"_a.none(), "scale_layout"_a.none());

  module.def("decode", decode);
  module.def("encode", encode);
  module.def("round_up_to_ue8m0", round_up_to_ue8m0);
}

}  // namespace tilery::python
