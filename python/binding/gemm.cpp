#include "ops/gemm.h"

#include <nanobind/stl/string.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>

#include "arguments.h"
#include "array.h"
#include "bindings.h"
#include "choices.h"
#include "core/text.h"
#include "runtime/driver.h"

namespace tilery::python {
namespace {

using namespace nb::literals;

std::optional<Array> optional_array(nb::handle object, const char* name) {
  if (object.is_none()) return std::nullopt;
  return std::optional<Array>(std::in_place, object, name);
}

Array output_for(const Array& a, const Array& b, nb::handle out, nb::handle out_dtype) {
  const DType dtype = out_dtype.is_none() ? a.view().dtype : a.parse_dtype(out_dtype, "out_dtype");
  if (out.is_none()) return a.empty(gemm_result_shape(a.view(), b.view()), dtype, "result");

  Array d(out, "out", Array::Use::write);
  if (!out_dtype.is_none() && dtype != d.view().dtype) {
    refuse("gemm: `out_dtype` is ", dtype, ", but `out` is ", d.view(), ". Leave `out_dtype` unset.");
  }
  return d;
}

/// Frameworks do not see each other's streams, so the host waits for the operands that another one made.
/// Says whether there were any.
bool drain_foreign(const Array& first, std::initializer_list<const Array*> operands) {
  bool found = false;
  for (const Array* operand : operands) {
    if (operand == nullptr || operand->same_framework(first) || operand->view().device != first.view().device) continue;
    operand->drain();
    found = true;
  }
  return found;
}

void drain_default_stream(const TensorView& result) {
  std::byte first{};
  if (!result.empty()) driver_for(result.device)->copy(&first, result.data, 1);  // A copy waits for that stream.
}

nb::object run_gemm(nb::handle a_object, nb::handle b_object, nb::handle c_object, nb::handle alpha, nb::handle beta,
                    nb::handle bias_object, nb::handle activation, nb::handle out, nb::handle out_dtype,
                    const nb::dict& keywords) {
  const Array a(a_object, "a");
  const Array b(b_object, "b");
  const std::optional<Array> c = optional_array(c_object, "c");
  const std::optional<Array> bias = optional_array(bias_object, "bias");

  GemmOptions options{.alpha = to_number(alpha, {"gemm", "alpha"})};
  if (c) options.c = c->view();
  if (bias) options.bias = bias->view();
  if (!beta.is_none()) options.beta = to_number(beta, {"gemm", "beta"});
  if (!activation.is_none()) options.activation = parse_activation(to_text(activation, {"gemm", "activation"}));
  const GemmChoices choices = to_choices(keywords);
  const Array d = output_for(a, b, out, out_dtype);

  const bool on_gpu = a.view().device.kind == Device::Kind::cuda;
  const std::optional<Stream> stream = on_gpu ? a.current_stream() : std::nullopt;
  options.stream = stream.value_or(nullptr);
  const bool mixed = on_gpu && drain_foreign(a, {&b, &d, c ? &*c : nullptr, bias ? &*bias : nullptr});

  std::optional<Array> workspace;
  const auto allocate = [&](std::size_t bytes) {
    const nb::gil_scoped_acquire locked;
    const auto elements = static_cast<std::int64_t>((bytes + size_bytes(fp16) - 1) / size_bytes(fp16));
    return workspace.emplace(a.empty({elements}, fp16, "workspace")).view().data;
  };
  {
    const nb::gil_scoped_release unlocked;
    tilery::gemm(a.view(), b.view(), d.view(), options, choices, allocate);
    if (on_gpu && !stream) drain_default_stream(d.view());
  }

  if (mixed) a.drain();  // The other framework would read or reuse its memory without regard to our stream.
  if (!out.is_none()) d.mark_written();
  return d.object();
}

std::string describe_gemm(nb::handle a_object, nb::handle b_object, nb::handle out, const GemmChoices& choices) {
  const Array a(a_object, "a");
  const Array b(b_object, "b");
  const Array d(out, "out", Array::Use::write);
  const nb::gil_scoped_release unlocked;
  return plan_gemm(a.view(), b.view(), d.view(), choices).describe();
}

void init_choices(GemmChoices* self, const nb::kwargs& keywords) { new (self) GemmChoices(to_choices(keywords)); }

}  // namespace

void bind_gemm(nb::module_& module) {
  nb::class_<GemmChoices>(module, "GemmChoices").def("__init__", init_choices).def("to_dict", to_keywords);

  module.def("gemm", run_gemm, "a"_a.none(), "b"_a.none(), "c"_a.none(), "alpha"_a.none(), "beta"_a.none(),
             "bias"_a.none(), "activation"_a.none(), "out"_a.none(), "out_dtype"_a.none(), "choices"_a);
  module.def("describe_gemm", describe_gemm);
}

}  // namespace tilery::python
