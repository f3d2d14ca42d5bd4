// Making, saving and loading tuning files.
#include "tilery/tuning.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arguments.h"
#include "bindings.h"
#include "plan/tuning_file.h"
#include "trial/tuner.h"

namespace tilery::python {
namespace {

using namespace nb::literals;

void load(nb::handle object) {
  std::optional<std::filesystem::path> path;
  if (!object.is_none() && !nb::try_cast(object, path.emplace())) {
    refuse_form(object, {"load_tuning", "path"}, "a path or None");
  }
  const nb::gil_scoped_release unlocked;
  load_tuning(path);
}

std::optional<std::string> entry_line(const TuneReport& report) {
  return report.entry ? std::optional(format_tuning_entry(*report.entry)) : std::nullopt;
}

}  // namespace

void bind_tuning(nb::module_& module) {
  nb::class_<TimedPlan>(module, "TimedPlan").def_ro("plan", &TimedPlan::plan).def_ro("time_us", &TimedPlan::time_us);
  nb::class_<TuneReport>(module, "TuneReport")
      .def_ro("candidates", &TuneReport::candidates)
      .def_ro("winner", &TuneReport::winner)
      .def_ro("check", &TuneReport::check)
      .def_prop_ro("entry", entry_line);

  module.def(
      "tune_gemm",
      [](const GemmCase& test, int gpu, std::optional<std::size_t> most) {
        return tune_gemm(test, Device::cuda(gpu), most);
      },
      "case"_a, "gpu"_a, "most"_a.none(), nb::call_guard<nb::gil_scoped_release>());
  module.def("check_can_save_tuning", check_can_save_tuning);
  module.def("save_tuning", [](const std::filesystem::path& path, const std::string& entry) {
    save_tuning(path, parse_tuning_entry(entry));
  });
  module.def("load_tuning", load, "path"_a.none());
}

}  // namespace tilery::python
