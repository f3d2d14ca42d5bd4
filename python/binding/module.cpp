#include <nanobind/stl/string.h>

#include <exception>
#include <string>

#include "bindings.h"
#include "runtime/compiler.h"
#include "tilery/error.h"

namespace tilery::python {
namespace {

namespace nb = nanobind;

void set_error(const char* type_name, const Error& error) {
  const nb::object type = nb::module_::import_("tilery._errors").attr(type_name);
  PyErr_SetString(type.ptr(), error.what());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const InvalidArgument& error) {
    set_error("InvalidArgument", error);
  } catch (const Unavailable& error) {
    set_error("Unavailable", error);
  } catch (const OutOfMemory& error) {
    set_error("OutOfMemory", error);
  } catch (const Error& error) {
    set_error("Error", error);
  }
}

std::string find_nvrtc() {
  const nb::gil_scoped_acquire locked;
  return nb::cast<std::string>(nb::module_::import_("tilery._nvrtc").attr("find")());
}

}  // namespace
}  // namespace tilery::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param): the macro fixes the signature.
  using namespace tilery::python;

  // The table of array types outlives the interpreter on purpose, and keeps this module's types alive with it.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(translate);
  tilery::set_nvrtc_finder(find_nvrtc);

  module.attr("version") = TILERY_VERSION;
  bind_views(module);
  bind_gemm(module);
  bind_trials(module);
  bind_machine(module);
}
