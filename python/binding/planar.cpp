#include "planar.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include <tuple>
#include <utility>

#include "bindings.h"
#include "holder.h"

namespace tilery::python {
namespace {

using namespace nb::literals;

constexpr std::string_view type_name = "Planar";

PyObject* planar_type = nullptr;  // Set when the module is imported. The class has no subclasses.

nb::object frameworks(const char* function) { return nb::module_::import_("tilery._frameworks").attr(function); }

void init_planar(PlanarObject* self, nb::handle real, nb::handle imag) {
  const Array real_part(real, {type_name, "real"});
  // The `imag` of a lazily conjugated tensor is lazily negated, and a copy of it would not have the strides of `real`.
  const auto [stored, is_negated] = nb::cast<std::pair<nb::object, bool>>(frameworks("split_sign")(imag));
  const Array imaginary_part(stored, {type_name, "imag"});
  if (!real_part.same_framework(imaginary_part)) {
    refuse(type_name, ": `real` is of type ", nb::type_name(real.type()).c_str(), ", but `imag` of type ",
           nb::type_name(imag.type()).c_str(), ". Convert one of them.");
  }
  join_parts(real_part.view(), imaginary_part.view());
  new (self) PlanarObject{nb::borrow(real), stored, is_negated};
}

void restore(PlanarObject* self, nb::handle state_object) {
  std::tuple<nb::object, nb::object, bool> state;
  if (!nb::try_cast(state_object, state))
    refuse(type_name, ": the pickle is damaged, or comes from a newer Tilery. Load it with the one that saved it.");
  const auto& [real, imaginary, is_conjugated] = state;
  init_planar(self, real, imaginary);
  self->is_conjugated = self->is_conjugated != is_conjugated;
}

TensorView real_view(const PlanarObject& self) { return Array(self.real, {type_name, "real"}).view(); }

PlanarObject transposed(PlanarObject self, const char* name, int most_axes) {
  if (const int rank = nb::cast<int>(self.real.attr("ndim")); rank < 2 || rank > most_axes)
    refuse_transpose(type_name, name, real_view(self).shape);
  for (const auto part : PlanarObject::arrays) self.*part = (self.*part).attr("swapaxes")(-1, -2);
  return self;
}

PlanarObject conjugated(PlanarObject self) {
  self.is_conjugated = !self.is_conjugated;
  return self;
}

nb::object imaginary_values(const PlanarObject& self) { return self.is_conjugated ? -self.imaginary : self.imaginary; }

}  // namespace

TensorView join_parts(const TensorView& real, const TensorView& imaginary) {
  try {
    return planar(real, imaginary);
  } catch (const InvalidArgument& error) {
    const std::string_view message = error.what();
    refuse(type_name, message.substr(message.find(':')));
  }
}

const PlanarObject* as_planar(nb::handle object) { return held_in<PlanarObject>(object, planar_type); }

void bind_planar(nb::module_& module) {
  auto type =
      nb::class_<PlanarObject>(module, "Planar", nb::is_final(), collector_slots<PlanarObject>(),
                               "Wraps two arrays of bf16, fp16 or fp32, with no copy: value = real + 1j * imag.")
          .def("__init__", init_planar, "real"_a.none(), "imag"_a.none())
          .def_prop_ro("arrays", arrays_of<PlanarObject>)
          .def_ro("real", &PlanarObject::real)
          .def_prop_ro("imag", imaginary_values, "If it is conjugated, a negated copy.")
          .def_ro("is_conjugated", &PlanarObject::is_conjugated)
          .def_prop_ro("shape", [](const PlanarObject& self) { return to_tuple(real_view(self).shape); })
          .def_prop_ro("device", [](const PlanarObject& self) { return nb::getattr(self.real, "device"); })
          .def_prop_ro("T", [](const PlanarObject& self) { return transposed(self, "T", 2); })
          .def_prop_ro("mT", [](const PlanarObject& self) { return transposed(self, "mT", max_rank); })
          .def("conj", conjugated, "The complex conjugate, which shares its memory.")
          .def("to", moved<PlanarObject>, "device"_a.none(), "The same values, with their PyTorch tensors on `device`.")
          .def("__repr__",
               [](const PlanarObject& self) {
                 return concat("<Planar ", real_view(self), self.is_conjugated ? ", conjugated>" : ">");
               })
          .def("__getstate__",
               [](const PlanarObject& self) { return nb::make_tuple(self.real, self.imaginary, self.is_conjugated); })
          .def("__setstate__", restore);
  type.attr("__module__") = "tilery";
  planar_type = type.ptr();
}

}  // namespace tilery::python
