// Tells which calls must go through PyTorch's dispatcher. Every call asks, so the answer runs no Python code.
#include "routing.h"

#include <cstdint>
#include <unordered_map>
#include <utility>

#include "bindings.h"

namespace tilery::python {
namespace {

namespace nb = nanobind;

/// As `sort_of` in tilery/_routing.py numbers them.
enum class Sort : std::uint8_t { other, tensor, dispatching, holder };

/// Guarded by the GIL, and never destroyed, since the interpreter is gone by then.
struct Known {
  static nb::object name(const char* text) { return nb::steal(PyUnicode_InternFromString(text)); }

  nb::object native = name("_native");
  nb::object arrays = name("_arrays");
  nb::object history = name("_history");
  nb::object requires_grad = name("requires_grad");
  nb::object is_meta = name("is_meta");
  nb::object current_level = name("_current_level");
  nb::object wrapper_type;
  nb::object forward_mode;
  nb::object is_grad_enabled;
  nb::object count_dispatch_modes;
  std::unordered_map<PyObject*, std::pair<Sort, nb::object>> sorts;  // Holds each type, to keep its address unique.
};

Known* known = nullptr;  // Set when the module is imported.
thread_local bool is_direct = false;

Sort sort_of(nb::handle type) {
  if (const auto found = known->sorts.find(type.ptr()); found != known->sorts.end()) return found->second.first;
  const auto sort = static_cast<Sort>(nb::cast<int>(nb::module_::import_("tilery._routing").attr("sort_of")(type)));
  if (sort == Sort::tensor && !known->count_dispatch_modes.is_valid()) {
    const nb::module_ torch = nb::module_::import_("torch");
    known->is_grad_enabled = torch.attr("is_grad_enabled");
    known->forward_mode = torch.attr("autograd").attr("forward_ad");
    known->count_dispatch_modes = torch.attr("_C").attr("_len_torch_dispatch_stack");
  }
  known->sorts.try_emplace(type.ptr(), sort, nb::borrow(type));
  return sort;
}

/// What the PyTorch tensors among some arguments are like.
struct Survey {
  explicit Survey(const nb::tuple& arguments) { visit_each(arguments, deepest_nesting); }

  bool has_tensor = false;
  bool requires_gradient = false;
  bool lacks_memory = false;

 private:
  static constexpr int deepest_nesting = 3;  // The arguments, a list among them, and the arrays of a holder in that.

  void visit_each(nb::handle sequence, int depth) {
    for (Py_ssize_t i = 0; depth > 0 && i < PySequence_Fast_GET_SIZE(sequence.ptr()); ++i) {
      PyObject* item = PySequence_Fast_GET_ITEM(sequence.ptr(), i);
      if (item != Py_None) visit(nb::borrow(item), depth - 1);
    }
  }

  void visit(nb::handle value, int depth) {
    if (PyTuple_Check(value.ptr()) || PyList_Check(value.ptr())) return visit_each(value, depth);
    switch (sort_of(value.type())) {
      case Sort::other: break;
      case Sort::dispatching: lacks_memory = true; break;
      case Sort::holder:
        visit(nb::getattr(value, known->arrays), depth);
        if (!nb::getattr(value, known->history).is_none()) requires_gradient = true;
        break;
      case Sort::tensor:
        // One is enough to ask, since tensors on different devices are refused either way.
        if (!std::exchange(has_tensor, true) && nb::getattr(value, known->is_meta).is(Py_True)) lacks_memory = true;
        if (!requires_gradient) requires_gradient = nb::getattr(value, known->requires_grad).is(Py_True);
    }
  }
};

bool needs_op(const nb::tuple& arguments) {
  if (is_direct) return false;
  const Survey survey(arguments);
  if (survey.lacks_memory) return true;
  if (survey.requires_gradient && known->is_grad_enabled().is(Py_True)) return true;
  if (!survey.has_tensor) return false;
  const bool may_have_tangents = nb::cast<int>(nb::getattr(known->forward_mode, known->current_level)) >= 0;
  return may_have_tangents || nb::cast<int>(known->count_dispatch_modes()) > 0;
}

nb::object call_directly(nb::handle function, const nb::dict& keywords) {
  const bool was_direct = std::exchange(is_direct, true);
  PyObject* result = PyObject_VectorcallDict(function.ptr(), nullptr, 0, keywords.ptr());
  is_direct = was_direct;
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

}  // namespace

nb::handle unwrapped(nb::handle object) {
  auto* type = reinterpret_cast<PyTypeObject*>(known->wrapper_type.ptr());
  if (type == nullptr || PyObject_TypeCheck(object.ptr(), type) == 0) return object;
  if (nb::getattr(object, known->native).is_none()) object.attr("_settled")();
  return nb::getattr(object, known->native).ptr();
}

void bind_routing(nb::module_& module) {
  known = new Known;
  module.def("set_wrapper_type", [](nb::handle type) { known->wrapper_type = nb::borrow(type); });
  module.def("needs_op", needs_op);
  module.def("lacks_memory", [](const nb::args& arguments) { return Survey(arguments).lacks_memory; });
  module.def("call_directly", call_directly);
}

}  // namespace tilery::python
