#include "ops/merge_attention.h"

#include <utility>

#include "attention.h"
#include "bindings.h"

namespace tilery::python {
namespace {

using namespace nb::literals;

constexpr Subject subject_of(std::string_view name) { return {"merge_attention", name}; }

/// What `out` gives for the result and for the log-sum-exp. Either may be None.
std::pair<nb::object, nb::object> given_results(nb::handle out) {
  if (!nb::isinstance<nb::tuple>(out) && !nb::isinstance<nb::list>(out)) return {nb::borrow(out), nb::none()};
  if (nb::len(out) != 2) refuse_form(out, subject_of("out"), "an array, or a pair for the result and its log-sum-exp");
  return {out[0], out[1]};
}

nb::tuple run_merge(nb::handle out_a_object, nb::handle lse_a_object, nb::handle out_b_object, nb::handle lse_b_object,
                    nb::handle given) {
  const Array out_a = array_without_gradient(out_a_object, subject_of("out_a"));
  const Array lse_a = array_without_gradient(lse_a_object, subject_of("lse_a"));
  const Array out_b = array_without_gradient(out_b_object, subject_of("out_b"));
  const Array lse_b = array_without_gradient(lse_b_object, subject_of("lse_b"));
  const PartialAttention a{out_a.view(), lse_a.view()};
  const PartialAttention b{out_b.view(), lse_b.view()};
  check_merge_parts(a, b);
  const auto [given_out, given_lse] = given_results(given);
  const Array out = given_out.is_none() ? empty_in_order_of(out_a, a.out.shape, a.out.dtype, subject_of("result"))
                                        : array_without_gradient(given_out, subject_of("out"), Array::Use::write);
  const Array lse = given_lse.is_none() ? out_a.empty(a.lse.shape, fp32, subject_of("log-sum-exp"))
                                        : array_without_gradient(given_lse, subject_of("lse"), Array::Use::write);

  Queue queue(out_a);
  for (const Array* array : {&lse_a, &out_b, &lse_b, &out, &lse}) queue.admit(*array);
  queue.run(lse.view(), [&] { merge_attention(a, b, {out.view(), lse.view()}, queue.stream()); });
  if (!given_out.is_none()) out.mark_written();
  if (!given_lse.is_none()) lse.mark_written();
  return nb::make_tuple(out.object(), lse.object());
}

}  // namespace

void bind_merge_attention(nb::module_& module) {
  module.def("merge_attention", run_merge, "out_a"_a.none(), "lse_a"_a.none(), "out_b"_a.none(), "lse_b"_a.none(),
             "out"_a.none());
}

}  // namespace tilery::python
