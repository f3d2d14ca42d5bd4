#include "arguments.h"

#include <nanobind/stl/string_view.h>

namespace tilery::python {

void refuse_form(nb::handle value, Subject subject, std::string_view form) {
  const nb::object text = nb::module_::import_("reprlib").attr("repr")(value);
  refuse(subject.text(), " is ", nb::str(text).c_str(), ", but must be ", form, ".");
}

double to_number(nb::handle value, Subject subject) {
  if (PyFloat_CheckExact(value.ptr())) return PyFloat_AsDouble(value.ptr());
  // A tensor would convert too, but by waiting for its GPU, and a captured graph would keep its present value.
  const bool real = PyLong_Check(value.ptr()) ||
                    nb::cast<bool>(nb::module_::import_("tilery._frameworks").attr("is_real_number")(value));
  double number = 0;
  if (!real || !nb::try_cast(value, number)) refuse_form(value, subject, "a real number, such as float(x) gives");
  return number;
}

std::string_view to_text(nb::handle value, Subject subject) {
  std::string_view text;
  if (!nb::try_cast(value, text)) refuse_form(value, subject, "a string");
  return text;
}

GemmChoices to_choices(nb::handle kernel, nb::handle tile, nb::handle cluster, nb::handle stages, nb::handle raster,
                       nb::handle swizzle, nb::handle sm_limit) {
  GemmChoices choices;
  if (!kernel.is_none()) choices.kernel = to_text(kernel, {"gemm", "kernel"});
  if (!tile.is_none()) {
    const auto sizes = to_integers<int>(tile, 2, 3, {"gemm", "tile"}, "two or three integers, such as (128, 256)");
    choices.tile = TileShape{sizes[0], sizes[1], sizes.size() == 3 ? sizes[2] : 0};
  }
  if (!cluster.is_none()) {
    const auto sizes = to_integers<int>(cluster, 2, 2, {"gemm", "cluster"}, "two integers, such as (2, 1)");
    choices.cluster = ClusterShape{sizes[0], sizes[1]};
  }
  if (!stages.is_none()) choices.stages = to_integer<int>(stages, {"gemm", "stages"});
  if (!raster.is_none()) choices.raster = parse_raster(to_text(raster, {"gemm", "raster"}));
  if (!swizzle.is_none()) choices.swizzle = to_integer<int>(swizzle, {"gemm", "swizzle"});
  if (!sm_limit.is_none()) choices.sm_limit = to_integer<int>(sm_limit, {"gemm", "sm_limit"});
  return choices;
}

}  // namespace tilery::python
