#include "planar.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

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

TensorView real_view(const PlanarObject& self) { return Array(self.real, {type_name, "real"}).view(); }

PlanarObject conjugated(PlanarObject self) {
  self.is_conjugated = !self.is_conjugated;
  return self;
}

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
  auto type = nb::class_<PlanarObject>(module, "Planar", nb::is_final(), collector_slots<PlanarObject>())
                  .def("__init__", init_planar, "real"_a.none(), "imag"_a.none())
                  .def_prop_ro("arrays", arrays_of<PlanarObject>)
                  .def_ro("is_conjugated", &PlanarObject::is_conjugated)
                  .def("conj", conjugated)
                  .def("__repr__", [](const PlanarObject& self) {
                    return concat("<Planar ", real_view(self), self.is_conjugated ? ", conjugated>" : ">");
                  });
  planar_type = type.ptr();
}

}  // namespace tilery::python
