// The forms that the arguments of attention take in Python.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "arguments.h"
#include "array.h"
#include "queue.h"
#include "tilery/attention.h"

namespace tilery::python {

Causal to_causal(nb::handle value);
Window to_window(nb::handle value);
/// Nothing for None. Refuses a number that fp32 would turn into 0 or infinity.
std::optional<float> to_optional_float(nb::handle value, Subject subject);

/// Refuses an array that autograd would follow.
Array array_without_gradient(nb::handle object, Subject subject, Array::Use use = Array::Use::read);
/// A new array whose axes lie in memory as those of `like` do, but with the last one dense.
Array empty_in_order_of(const Array& like, const Dims& shape, DType dtype, Subject subject);

/// The inputs and options of one call of `ty.attention`. It keeps alive all that their views point into.
class AttentionCall {
 public:
  /// `keywords` has any of those of `ty.attention` but `out`, `out_dtype`, `return_lse` and `dropout`.
  AttentionCall(nb::handle q, nb::handle k, nb::handle v, const nb::dict& keywords);
  /// The values of all those keywords, in the order of the signature. This form looks up no name.
  AttentionCall(nb::handle q, nb::handle k, nb::handle v, const nb::tuple& values);

  /// All the arrays.
  void admit_to(Queue& queue) const;

  Array q;
  Array k;
  Array v;
  AttentionOptions options;

 private:
  struct Keywords;
  AttentionCall(nb::handle q_object, nb::handle k_object, nb::handle v_object, const Keywords& keywords);

  std::optional<TensorView> keep(nb::handle object, std::string_view name);
  std::optional<CacheLengths> keep_lengths(nb::handle object);
  std::optional<HeadScale> keep_scale(nb::handle object, std::string_view name);
  std::optional<Rotary> keep_rotary(const Keywords& keywords);

  std::vector<Array> others_;
};

}  // namespace tilery::python
