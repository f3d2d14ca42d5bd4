// What the classes that hold arrays have in common. Each lists the members that hold them, or None, in `arrays`.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>
#include <tuple>
#include <utility>

#include "array.h"
#include "core/text.h"
#include "routing.h"

namespace tilery::python {

/// `name` is T, which takes two axes, or mT, which takes more too.
[[noreturn]] inline void refuse_transpose(std::string_view type, std::string_view name, const Dims& shape) {
  if (shape.size() < 2) refuse(type, ": `", name, "` needs two axes, but the shape is ", shape, '.');
  refuse(type, ": `", name, "` is for one matrix, but the shape is ", shape, ". Use `mT` for a batch.");
}

template <class Holder>
const Holder* held_in(nb::handle object, PyObject* type) {
  const nb::handle held = unwrapped(object);
  return held.type().is(type) && nb::inst_ready(held) ? nb::inst_ptr<Holder>(held) : nullptr;
}

template <class Holder>
nb::tuple arrays_of(const Holder& self) {
  return std::apply([&](auto... array) { return nb::make_tuple(self.*array...); }, Holder::arrays);
}

/// Nothing is checked until a call views them.
template <class Holder>
Holder on_arrays(Holder self, const nb::tuple& arrays) {
  std::size_t at = 0;
  for (const auto array : Holder::arrays) self.*array = arrays[at++];
  return self;
}

template <class Holder>
Holder moved(Holder self, nb::handle device) {
  const nb::object move = nb::module_::import_("tilery._frameworks").attr("move");
  for (const auto array : Holder::arrays) {
    if (!(self.*array).is_none()) self.*array = move(self.*array, device);
  }
  return self;
}

/// An array may refer back to what holds it, as an attribute of a parameter does. The collector must see that cycle, or
/// the memory is never freed; it can break it at the array.
template <class Holder, auto... Others>
nb::type_slots collector_slots() {
  const traverseproc traverse = [](PyObject* object, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(object));
    if (!nb::inst_ready(object)) return 0;
    const auto* self = nb::inst_ptr<Holder>(object);
    for (const auto array : Holder::arrays) Py_VISIT((self->*array).ptr());
    for (const auto other : std::array<nb::object Holder::*, sizeof...(Others)>{Others...})
      Py_VISIT((self->*other).ptr());
    return 0;
  };
  static const std::array<PyType_Slot, 2> slots{{{Py_tp_traverse, reinterpret_cast<void*>(traverse)}, {0, nullptr}}};
  return nb::type_slots(slots.data());
}

/// The attributes of matrices that lie in an array of bytes, `storage`, in a kernel's own layout that `views`
/// describes.
template <class Holder>
void def_stored_matrices(nb::class_<Holder>& type, const char* type_name) {
  const auto transposing = [type_name](const char* name, int most_axes) {
    return [=](Holder self) {
      if (self.views.stored_shape.size() > most_axes) refuse_transpose(type_name, name, self.views.shape());
      self.views = self.views.transposed();
      return self;
    };
  };
  type.def_ro("input_scale", &Holder::input_scale)
      .def_prop_ro("arrays", arrays_of<Holder>)
      .def("on",
           [](Holder self, const nb::tuple& arrays, bool transposed) {
             if (transposed) self.views = self.views.transposed();
             return on_arrays(std::move(self), arrays);
           })
      .def_prop_ro("shape", [](const Holder& self) { return to_tuple(self.views.shape()); })
      .def_prop_ro("is_transposed", [](const Holder& self) { return self.views.is_transposed; })
      .def_prop_ro("nbytes", [](const Holder& self) { return self.views.storage.shape[0]; })
      .def_prop_ro("device", [](const Holder& self) { return nb::getattr(self.storage, "device"); })
      .def_prop_ro("T", transposing("T", 2))
      .def_prop_ro("mT", transposing("mT", max_rank));
  type.attr("__module__") = "tilery";
}

}  // namespace tilery::python
