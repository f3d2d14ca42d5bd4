#include <nanobind/stl/string.h>

#include <exception>
#include <string>

#include "bindings.h"
#include "runtime/compiler.h"
#include "tilery/emulator.h"
#include "tilery/error.h"

namespace tilery::python {
namespace {

namespace nb = nanobind;

const char* name_of(Fault kind) {
  switch (kind) {
    case Fault::out_of_bounds: return "out_of_bounds";
    case Fault::misaligned: return "misaligned";
    case Fault::race: return "race";
    case Fault::missing_proxy_fence: return "missing_proxy_fence";
    case Fault::missing_grid_wait: return "missing_grid_wait";
    case Fault::accumulator_in_flight: return "accumulator_in_flight";
    case Fault::exited_cta: return "exited_cta";
    case Fault::deadlock: return "deadlock";
    case Fault::budget: return "budget";
    case Fault::missing_tensor_fence: return "missing_tensor_fence";
    case Fault::tensor_memory_leak: return "tensor_memory_leak";
    case Fault::illegal: break;
  }
  return "illegal";
}

template <class... Details>
void set_error(const char* type_name, const Error& error, Details... details) {
  const nb::object type = nb::module_::import_("tilery._errors").attr(type_name);
  // A message may quote a part of a character from the user's PTX.
  const nb::object message = nb::bytes(error.what()).attr("decode")("utf-8", "backslashreplace");
  PyErr_SetObject(type.ptr(), type(message, details...).ptr());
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
  } catch (const KernelFault& error) {
    set_error("KernelFault", error, name_of(error.kind()));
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
  bind_routing(module);
  bind_views(module);
  bind_format(module);
  bind_quantized(module);
  bind_prepared(module);
  bind_sparse(module);
  bind_planar(module);
  bind_quantize(module);
  bind_gemm(module);
  bind_grouped(module);
  bind_moe(module);
  bind_attention(module);
  bind_merge_attention(module);
  bind_emulator(module);
  bind_trials(module);
  bind_grouped_trials(module);
  bind_attention_trials(module);
  bind_machine(module);
  bind_planning(module);
  bind_tuning(module);
  bind_warmup(module);
}
