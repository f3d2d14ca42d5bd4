#include "attention.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include <cmath>
#include <cstdlib>
#include <functional>
#include <memory>
#include <utility>

#include "bindings.h"
#include "ops/attention.h"
#include "ops/attention_types.h"
#include "ops/attention_validate.h"
#include "workspace.h"

namespace tilery::python {
namespace {

using namespace nb::literals;

constexpr Subject subject_of(std::string_view name) { return {"attention", name}; }

constexpr DType result_types[] = {bf16, fp16, fp32, fp64, DType::e4m3, DType::e5m2, DType::int8};

/// The axes as they lie in the memory of `q`, outermost first. The last stays innermost, where kernels store it
/// fastest. An axis of one element, or a broadcast one, lies nowhere and keeps its place.
Dims order_of(const TensorView& q) {
  Dims order;
  for (int axis = 0; axis < q.rank(); ++axis) order.push_back(axis);
  const auto stride = [&](int place) {
    const auto axis = static_cast<int>(order[place]);
    return q.shape[axis] > 1 ? std::abs(q.strides[axis]) : 0;
  };
  for (int outer = 0; outer < q.rank() - 1; ++outer) {
    for (int inner = outer + 1; inner < q.rank() - 1; ++inner) {
      if (stride(outer) != 0 && stride(outer) < stride(inner)) std::swap(order[outer], order[inner]);
    }
  }
  return order;
}

Array result_for(const Array& q, const AttentionShapes& shapes, nb::handle out, nb::handle out_dtype) {
  std::optional<DType> wanted;
  if (!out_dtype.is_none()) wanted = q.parse_dtype(out_dtype, subject_of("out_dtype"), result_types);
  if (out.is_none()) {
    if (wanted) check_out_dtype(*wanted, q.view().dtype);
    return empty_in_order_of(q, shapes.out, wanted.value_or(shapes.out_type), subject_of("result"));
  }
  Array given = array_without_gradient(out, subject_of("out"), Array::Use::write);
  if (wanted && *wanted != given.view().dtype)
    refuse("attention: `out_dtype` is ", *wanted, ", but `out` is ", given.view(), ". Leave `out_dtype` unset.");
  return given;
}

nb::object run_attention(nb::handle q, nb::handle k, nb::handle v, nb::handle out, nb::handle out_dtype,
                         nb::handle return_lse, nb::handle dropout, const nb::tuple& values) {
  if (to_number(dropout, subject_of("dropout")) != 0)
    refuse_form(dropout, subject_of("dropout"), "0, since there is no dropout. Put the model in evaluation mode");
  AttentionCall call(q, k, v, values);
  AttentionOptions& options = call.options;
  const bool wants_lse = to_flag(return_lse, subject_of("return_lse"));
  const AttentionShapes shapes = attention_shapes(call.q.view(), call.k.view(), call.v.view(), options);
  const Array result = result_for(call.q, shapes, out, out_dtype);
  const auto lse = wants_lse ? std::optional(call.q.empty(shapes.lse, fp32, subject_of("log-sum-exp"))) : std::nullopt;
  options.lse = optional_view(lse);

  Queue queue(call.q);
  options.stream = queue.stream();
  call.admit_to(queue);
  queue.admit(result);
  WorkspaceArray workspace(call.q, "attention");
  const Array& written = options.new_k && result.view().empty() ? call.k : result;
  queue.run(written.view(), [&] {
    attention(call.q.view(), call.k.view(), call.v.view(), result.view(), options, std::ref(workspace));
  });
  if (options.new_k) {
    call.k.mark_written();
    call.v.mark_written();
  }
  if (!out.is_none()) result.mark_written();
  if (lse) return nb::make_tuple(result.object(), lse->object());
  return result.object();
}

/// The `sm_limit` that leaves `margin` SMs free. The CPU reference leaves them all.
std::optional<int> sm_limit_for_margin(std::string_view function, nb::handle q, nb::handle margin) {
  const Subject subject{function, "sm_margin"};
  const int spared = to_integer<int>(margin, subject);
  if (spared == 0) return std::nullopt;
  if (spared < 0) refuse_form(margin, subject, "at least 0");
  const std::shared_ptr<Driver> driver = driver_for(Array(q, {function, "q"}).view().device);
  if (!driver) return std::nullopt;
  const int sms = driver->gpu().sm_count;
  if (spared >= sms) refuse_form(margin, subject, concat("less than the GPU's ", sms, " SMs"));
  return sms - spared;
}

}  // namespace

Causal to_causal(nb::handle value) {
  constexpr std::string_view form = R"(False, True, "bottom_right" or "top_left")";
  if (PyBool_Check(value.ptr())) return value.is(Py_True) ? Causal::bottom_right : Causal::none;
  const std::string_view name = nb::isinstance<nb::str>(value) ? to_text(value, subject_of("causal")) : "";
  if (name == "bottom_right") return Causal::bottom_right;
  if (name == "top_left") return Causal::top_left;
  refuse_form(value, subject_of("causal"), form);
}

Window to_window(nb::handle value) {
  if (value.is_none()) return {};
  constexpr std::string_view form = "(left, right), each a number of keys, or None or -1 for no limit";
  if ((!nb::isinstance<nb::tuple>(value) && !nb::isinstance<nb::list>(value)) || nb::len(value) != 2)
    refuse_form(value, subject_of("window"), form);
  const auto side = [&](const nb::object& given) -> std::optional<std::int64_t> {
    if (given.is_none()) return std::nullopt;
    const std::optional<std::int64_t> keys = as_integer<std::int64_t>(given);
    if (!keys) refuse_form(value, subject_of("window"), form);
    return *keys == -1 ? std::nullopt : keys;
  };
  return {side(value[0]), side(value[1])};
}

std::optional<float> to_optional_float(nb::handle value, Subject subject) {
  if (value.is_none()) return std::nullopt;
  const double number = to_number(value, subject);
  const auto narrowed = static_cast<float>(number);
  if (std::isfinite(number) != std::isfinite(narrowed) || (number == 0) != (narrowed == 0))
    refuse_form(value, subject, "within the range of fp32");
  return narrowed;
}

Array array_without_gradient(nb::handle object, Subject subject, Array::Use use) {
  Array array(object, subject, use);
  if (array.wants_gradient()) {
    refuse(subject.text(), " requires a gradient, but there is no backward pass. Make the call under ",
           "torch.no_grad(), or detach it.");
  }
  return array;
}

Array empty_in_order_of(const Array& like, const Dims& shape, DType dtype, Subject subject) {
  return like.empty(shape, dtype, subject, order_of(like.view()));
}

void bind_attention(nb::module_& module) {
  module.def("attention", run_attention, "q"_a.none(), "k"_a.none(), "v"_a.none(), "out"_a.none(), "out_dtype"_a.none(),
             "return_lse"_a.none(), "dropout"_a.none(), "options"_a);
  module.def("sm_limit_for_margin", sm_limit_for_margin, "function"_a, "q"_a.none(), "margin"_a.none());
}

}  // namespace tilery::python
