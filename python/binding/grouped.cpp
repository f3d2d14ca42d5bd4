#include "ops/grouped.h"

#include <nanobind/stl/string.h>

#include <complex>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "bindings.h"
#include "choices.h"
#include "ops/check_conjugation.h"
#include "ops/renaming.h"
#include "quantized.h"
#include "queue.h"
#include "result_type.h"
#include "workspace.h"

namespace tilery::python {
namespace {

using namespace nb::literals;

constexpr std::string_view operation = "grouped_gemm";
constexpr DType grouped_result_types[] = {bf16, fp16, fp32, fp64, DType::int32};

/// The arguments, as Python gives them.
struct Call {
  nb::handle a, b, offsets, counts, c, alpha, beta, bias, activation, out, out_dtype, typical_size, check;
};

bool is_list(nb::handle object) { return nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object); }

Activation to_activation(nb::handle name) {
  return name.is_none() ? Activation::none : parse_activation(to_text(name, {operation, "activation"}));
}

/// `caller` begins a message.
Array output_for(std::string_view caller, const OperandArrays& a, const OperandArrays& b, nb::handle out,
                 nb::handle out_dtype, const auto& shape) {
  std::optional<DType> wanted;
  if (!out_dtype.is_none()) {
    const Subject subject{caller, "out_dtype"};
    wanted = is_complex(a.ref().element()) ? parse_complex_type(a.first(), out_dtype, subject)
                                           : a.first().parse_dtype(out_dtype, subject, grouped_result_types);
  }
  if (out.is_none())
    return a.first().empty(shape(), wanted.value_or(default_result_type(a.ref(), b.ref())), {caller, "result"});
  Array d(out, {caller, "out"}, Array::Use::write);
  if (wanted && *wanted != d.view().dtype)
    refuse(caller, ": `out_dtype` is ", *wanted, ", but `out` is ", d.view(), ". Leave `out_dtype` unset.");
  return d;
}

/// `alpha` or `beta`: a number, or an array with one for each group.
struct Factor {
  Factor(nb::handle value, std::string_view name) {
    if (nb::cast<int>(nb::getattr(value, "ndim", nb::int_(0))) > 0) {
      array.emplace(value, Subject{operation, name});
    } else if (!value.is_none() || name == "alpha") {
      const std::complex<double> given = to_complex(value, {operation, name});
      number = given.real();
      imaginary = given.imag();
    }
  }

  std::optional<double> number;
  double imaginary = 0;
  std::optional<Array> array;
};

nb::object run_shared(const Call& call, const GemmChoices& choices, Conjugation conjugation) {
  OperandArrays a(call.a, {operation, "a"});
  OperandArrays b(call.b, {operation, "b"});
  check_conjugation("a", a.ref().element(), conjugation.a);
  check_conjugation("b", b.ref().element(), conjugation.b);
  if (conjugation.a) a.conjugate();
  if (conjugation.b) b.conjugate();
  const std::optional<Array> offsets = optional_array(call.offsets, {operation, "offsets"});
  const std::optional<Array> counts = optional_array(call.counts, {operation, "counts"});
  const std::optional<Array> c = optional_array(call.c, {operation, "c"});
  const std::optional<Array> bias = optional_array(call.bias, {operation, "bias"});
  const Factor alpha(call.alpha, "alpha");
  const Factor beta(call.beta, "beta");

  const GroupSizes sizes{.offsets = optional_view(offsets), .counts = optional_view(counts)};
  GroupedOptions options{.c = optional_view(c),
                         .alpha = alpha.number.value_or(1),
                         .beta = beta.number,
                         .alphas = optional_view(alpha.array),
                         .betas = optional_view(beta.array),
                         .bias = optional_view(bias),
                         .activation = to_activation(call.activation),
                         .check = to_flag(call.check, {operation, "check"}),
                         .alpha_imaginary = alpha.imaginary,
                         .beta_imaginary = beta.imaginary};
  if (!call.typical_size.is_none())
    options.typical_size = to_integer<std::int64_t>(call.typical_size, {operation, "typical_size"});
  const bool is_new = call.out.is_none();
  const Array d = output_for(operation, a, b, call.out, call.out_dtype,
                             [&] { return grouped_result_shape(a.ref(), b.ref(), sizes, options.activation); });

  Queue queue(a.first());
  options.stream = queue.stream();
  for (const OperandArrays* operand : {&a, &b}) operand->for_each([&](const Array& array) { queue.admit(array); });
  for (const auto* array : {&offsets, &counts, &c, &bias, &alpha.array, &beta.array}) queue.admit(*array);
  queue.admit(d);
  WorkspaceArray workspace(a.first(), operation);
  queue.run(d.view(),
            [&] { grouped_gemm(a.ref(), b.ref(), sizes, d.view(), options, choices, std::ref(workspace), is_new); });
  if (!is_new) d.mark_written();
  return d.object();
}

/// An argument's value for each of the groups. A tuple, since no other thread can change that.
nb::tuple for_each_group(nb::handle value, std::string_view name, std::size_t groups, bool may_be_shared) {
  if (!is_list(value) && may_be_shared) return nb::tuple(nb::make_tuple(value) * nb::int_(groups));
  if (!is_list(value) || nb::len(value) != groups) {
    refuse(operation, ": `", name, "` is ", is_list(value) ? concat("a list of ", nb::len(value)) : "no list",
           ", but `a` is a list of ", groups, ". Pass a list with one for each group.");
  }
  return nb::tuple(value);
}

/// The arrays of one group of a list.
struct GroupArrays {
  GroupArrays(const Call& own, Activation activation, std::string_view caller)
      : a(own.a, {caller, "a"}),
        b(own.b, {caller, "b"}),
        c(optional_array(own.c, {caller, "c"})),
        bias(optional_array(own.bias, {caller, "bias"})),
        d(output_for(caller, a, b, own.out, own.out_dtype,
                     [&] { return result_shape_of(a.ref(), b.ref(), activation); })),
        is_new(own.out.is_none()) {}

  OperandArrays a;
  OperandArrays b;
  std::optional<Array> c;
  std::optional<Array> bias;
  Array d;
  bool is_new;
};

void check_sizes_unset(const Call& call) {
  for (const auto& [name, value] : {std::pair("offsets", call.offsets), std::pair("counts", call.counts),
                                    std::pair("typical_size", call.typical_size)}) {
    if (!value.is_none())
      refuse(operation, ": `", name,
             "` is given, but `a` is a list, whose matrices have their own sizes. Leave it unset.");
  }
  to_flag(call.check, {operation, "check"});  // The sizes of a list are always checked.
}

nb::object run_list(const Call& call, const GemmChoices& choices, Conjugation conjugation) {
  check_sizes_unset(call);
  const nb::tuple as(call.a);
  const std::size_t count = as.size();
  const nb::tuple bs = for_each_group(call.b, "b", count, false);
  const nb::tuple cs = for_each_group(call.c, "c", count, call.c.is_none());
  const nb::tuple biases = for_each_group(call.bias, "bias", count, call.bias.is_none());
  const nb::tuple outs = for_each_group(call.out, "out", count, call.out.is_none());
  const nb::tuple alphas = for_each_group(call.alpha, "alpha", count, true);
  const nb::tuple betas = for_each_group(call.beta, "beta", count, true);
  GroupListOptions options{.activation = to_activation(call.activation)};

  std::deque<GroupArrays> arrays;
  std::vector<GemmGroup> groups;
  groups.reserve(count);
  for (std::size_t i = 0; i < count; ++i) {
    const std::string caller = std::string(operation) + ": group " + std::to_string(i);
    renamed({caller}, [&] {
      const Call own{
          .a = as[i], .b = bs[i], .c = cs[i], .bias = biases[i], .out = outs[i], .out_dtype = call.out_dtype};
      GroupArrays& held = arrays.emplace_back(own, options.activation, caller);
      check_conjugation("a", held.a.ref().element(), conjugation.a);
      check_conjugation("b", held.b.ref().element(), conjugation.b);
      if (conjugation.a) held.a.conjugate();
      if (conjugation.b) held.b.conjugate();
      groups.push_back({.a = held.a.operand(),
                        .b = held.b.operand(),
                        .d = held.d.view(),
                        .c = optional_view(held.c),
                        .bias = optional_view(held.bias)});
      set_factors(groups.back(), alphas[i], betas[i], caller);
    });
  }
  nb::list results;
  if (count == 0) {
    grouped_gemm(groups, options, choices);  // It may still refuse the choices.
    return results;
  }

  const Array& first = arrays.front().a.first();
  Queue queue(first);
  options.stream = queue.stream();
  const TensorView* written = &groups.front().d;
  for (const GroupArrays& held : arrays) {
    for (const OperandArrays* operand : {&held.a, &held.b})
      operand->for_each([&](const Array& array) { queue.admit(array); });
    queue.admit(held.c);
    queue.admit(held.bias);
    queue.admit(held.d);
    if (written->empty()) written = &held.d.view();
  }
  WorkspaceArray workspace(first, operation);
  queue.run(*written, [&] { grouped_gemm(groups, options, choices, std::ref(workspace)); });
  for (const GroupArrays& held : arrays) {
    if (!held.is_new) held.d.mark_written();
    results.append(held.d.object());
  }
  return results;
}

nb::object run_grouped(nb::handle a, nb::handle b, nb::handle offsets, nb::handle counts, nb::handle c,
                       nb::handle alpha, nb::handle beta, nb::handle bias, nb::handle activation, nb::handle out,
                       nb::handle out_dtype, nb::handle typical_size, nb::handle check, const nb::dict& keywords) {
  const Call call{a, b, offsets, counts, c, alpha, beta, bias, activation, out, out_dtype, typical_size, check};
  return renamed({operation}, [&] {
    Conjugation conjugation;
    const GemmChoices choices = to_choices(keywords, operation, &conjugation);
    return is_list(a) ? run_list(call, choices, conjugation) : run_shared(call, choices, conjugation);
  });
}

std::string describe(nb::handle a_object, nb::handle b_object, nb::handle offsets_object, nb::handle out,
                     const GemmChoices& choices) {
  const OperandArrays a(a_object, {operation, "a"});
  const OperandArrays b(b_object, {operation, "b"});
  const std::optional<Array> offsets = optional_array(offsets_object, {operation, "offsets"});
  const Array d(out, {operation, "out"}, Array::Use::write);
  const nb::gil_scoped_release unlocked;
  return describe_grouped(a.ref(), b.ref(), {.offsets = optional_view(offsets)}, d.view(), {}, choices);
}

}  // namespace

void bind_grouped(nb::module_& module) {
  module.def("grouped_gemm", run_grouped, "a"_a.none(), "b"_a.none(), "offsets"_a.none(), "counts"_a.none(),
             "c"_a.none(), "alpha"_a.none(), "beta"_a.none(), "bias"_a.none(), "activation"_a.none(), "out"_a.none(),
             "out_dtype"_a.none(), "typical_size"_a.none(), "check"_a.none(), "choices"_a);
  module.def("describe_grouped", describe, "a"_a, "b"_a, "offsets"_a.none(), "out"_a, "choices"_a);
}

}  // namespace tilery::python
