// What the classes that hold arrays have in common. Each lists the members that hold them, or None, in `arrays`.
// What the user sees of them is in tilery/_holders.py and tilery/_snapshots.py.
#pragma once

#include <array>
#include <cstddef>
#include <tuple>
#include <utility>

#include "array.h"
#include "core/text.h"
#include "routing.h"

namespace tilery::python {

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

/// An array may refer back to what holds it, as an attribute of a parameter does. The collector must see that cycle, or
/// the memory is never freed; it can break it at the array.
template <class Holder>
nb::type_slots collector_slots() {
  const traverseproc traverse = [](PyObject* object, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(object));
    if (!nb::inst_ready(object)) return 0;
    const auto* self = nb::inst_ptr<Holder>(object);
    for (const auto array : Holder::arrays) Py_VISIT((self->*array).ptr());
    return 0;
  };
  static const std::array<PyType_Slot, 2> slots{{{Py_tp_traverse, reinterpret_cast<void*>(traverse)}, {0, nullptr}}};
  return nb::type_slots(slots.data());
}

/// For matrices that lie in an array of bytes, in a kernel's own layout that `views` describes.
template <class Holder>
void def_stored_matrices(nb::class_<Holder>& type) {
  type.def_prop_ro("arrays", arrays_of<Holder>).def("on", [](Holder self, const nb::tuple& arrays, bool transposed) {
    if (transposed) self.views = self.views.transposed();
    return on_arrays(std::move(self), arrays);
  });
}

}  // namespace tilery::python
