#include "attention.h"

#include <cmath>
#include <cstdlib>
#include <functional>
#include <utility>

#include "bindings.h"
#include "ops/attention.h"
#include "ops/attention_validate.h"
#include "queue.h"
#include "workspace.h"

namespace tilery::python {
namespace {

using namespace nb::literals;

constexpr Subject subject_of(std::string_view name) { return {"attention", name}; }

Array read_array(nb::handle object, std::string_view name, Array::Use use = Array::Use::read) {
  Array array(object, subject_of(name), use);
  if (array.wants_gradient()) {
    refuse("attention: `", name, "` requires a gradient, but there is no backward pass. Make the call under ",
           "torch.no_grad(), or detach it.");
  }
  return array;
}

std::optional<Array> read_optional(nb::handle object, std::string_view name) {
  return object.is_none() ? std::nullopt : std::optional(read_array(object, name));
}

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

nb::object run_attention(nb::handle q_object, nb::handle k_object, nb::handle v_object, nb::handle causal,
                         nb::handle scale, nb::handle mask_object, nb::handle return_lse, nb::handle window,
                         nb::handle softcap, nb::handle alibi_slopes, nb::handle sinks_object, nb::handle cu_seqlens_q,
                         nb::handle cu_seqlens_k, nb::handle dropout, nb::handle out, nb::handle fast_accumulate,
                         nb::handle check, nb::handle sm_limit) {
  if (to_number(dropout, subject_of("dropout")) != 0)
    refuse_form(dropout, subject_of("dropout"), "0, since there is no dropout. Put the model in evaluation mode");
  const Array q = read_array(q_object, "q");
  const Array k = read_array(k_object, "k");
  const Array v = read_array(v_object, "v");
  const std::optional<Array> mask = read_optional(mask_object, "mask");
  const std::optional<Array> slopes = read_optional(alibi_slopes, "alibi_slopes");
  const std::optional<Array> sinks = read_optional(sinks_object, "sinks");
  const std::optional<Array> starts_q = read_optional(cu_seqlens_q, "cu_seqlens_q");
  const std::optional<Array> starts_k = read_optional(cu_seqlens_k, "cu_seqlens_k");

  AttentionOptions options{.causal = to_causal(causal),
                           .scale = to_optional_float(scale, subject_of("scale")),
                           .window = to_window(window),
                           .softcap = to_optional_float(softcap, subject_of("softcap")),
                           .alibi_slopes = optional_view(slopes),
                           .sinks = optional_view(sinks),
                           .mask = optional_view(mask),
                           .cu_seqlens_q = optional_view(starts_q),
                           .cu_seqlens_k = optional_view(starts_k),
                           .fast_accumulate = to_flag(fast_accumulate, subject_of("fast_accumulate")),
                           .check = to_flag(check, subject_of("check"))};
  if (!sm_limit.is_none()) options.sm_limit = to_integer<int>(sm_limit, subject_of("sm_limit"));
  const bool wants_lse = to_flag(return_lse, subject_of("return_lse"));
  const AttentionShapes shapes = attention_shapes(q.view(), k.view(), v.view(), options);
  const Array result = out.is_none() ? q.empty(shapes.out, q.view().dtype, subject_of("result"), order_of(q.view()))
                                     : read_array(out, "out", Array::Use::write);
  const auto lse = wants_lse ? std::optional(q.empty(shapes.lse, fp32, subject_of("log-sum-exp"))) : std::nullopt;
  options.lse = optional_view(lse);

  Queue queue(q);
  options.stream = queue.stream();
  for (const Array* array : {&k, &v, &result}) queue.admit(*array);
  for (const std::optional<Array>* array : {&mask, &slopes, &sinks, &starts_q, &starts_k}) queue.admit(*array);
  WorkspaceArray workspace(q, "attention");
  queue.run(result.view(),
            [&] { attention(q.view(), k.view(), v.view(), result.view(), options, std::ref(workspace)); });
  if (!out.is_none()) result.mark_written();
  if (lse) return nb::make_tuple(result.object(), lse->object());
  return result.object();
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

void bind_attention(nb::module_& module) {
  module.def("attention", run_attention, "q"_a.none(), "k"_a.none(), "v"_a.none(), "causal"_a.none(), "scale"_a.none(),
             "mask"_a.none(), "return_lse"_a.none(), "window"_a.none(), "softcap"_a.none(), "alibi_slopes"_a.none(),
             "sinks"_a.none(), "cu_seqlens_q"_a.none(), "cu_seqlens_k"_a.none(), "dropout"_a.none(), "out"_a.none(),
             "fast_accumulate"_a.none(), "check"_a.none(), "sm_limit"_a.none());
}

}  // namespace tilery::python
