#include "arguments.h"

#include <nanobind/stl/string_view.h>

#include <array>
#include <cstddef>
#include <optional>
#include <utility>

#include "core/text.h"

namespace tilery::python {
namespace {

[[noreturn]] void refuse_form(nb::handle value, std::string_view name, std::string_view form) {
  const nb::object text = nb::module_::import_("reprlib").attr("repr")(value);
  refuse("gemm: `", name, "` is ", nb::str(text).c_str(), ", but must be ", form, ".");
}

std::optional<int> as_int(nb::handle value) {
  if (PyIndex_Check(value.ptr()) == 0 || PyBool_Check(value.ptr())) return std::nullopt;
  const Py_ssize_t number = PyNumber_AsSsize_t(value.ptr(), nullptr);
  if (number == -1 && PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    return std::nullopt;
  }
  return std::in_range<int>(number) ? std::optional<int>(number) : std::nullopt;
}

int to_int(nb::handle value, std::string_view name) {
  const std::optional<int> number = as_int(value);
  if (!number) refuse_form(value, name, "a 32-bit integer");
  return *number;
}

/// Two to `most` integers; the rest are 0.
std::array<int, 3> to_sizes(nb::handle value, std::size_t most, std::string_view name, std::string_view form) {
  const bool listed = nb::isinstance<nb::tuple>(value) || nb::isinstance<nb::list>(value);
  const std::size_t count = listed ? nb::len(value) : 0;
  if (count < 2 || count > most) refuse_form(value, name, form);
  std::array<int, 3> sizes{};
  for (std::size_t i = 0; i < count; ++i) {
    const std::optional<int> size = as_int(nb::object(value[i]));
    if (!size) refuse_form(value, name, form);
    sizes[i] = *size;
  }
  return sizes;
}

}  // namespace

double to_number(nb::handle value, std::string_view name) {
  if (PyFloat_CheckExact(value.ptr())) return PyFloat_AsDouble(value.ptr());
  // A tensor would convert too, but by waiting for its GPU, and a captured graph would keep its present value.
  const bool real = PyLong_Check(value.ptr()) ||
                    nb::cast<bool>(nb::module_::import_("tilery._frameworks").attr("is_real_number")(value));
  double number = 0;
  if (!real || !nb::try_cast(value, number)) refuse_form(value, name, "a real number, such as float(x) gives");
  return number;
}

std::string_view to_text(nb::handle value, std::string_view name) {
  std::string_view text;
  if (!nb::try_cast(value, text)) refuse_form(value, name, "a string");
  return text;
}

GemmChoices to_choices(nb::handle kernel, nb::handle tile, nb::handle cluster, nb::handle stages, nb::handle raster,
                       nb::handle swizzle, nb::handle sm_limit) {
  GemmChoices choices;
  if (!kernel.is_none()) choices.kernel = to_text(kernel, "kernel");
  if (!tile.is_none()) {
    const auto [m, n, k] = to_sizes(tile, 3, "tile", "two or three integers, such as (128, 256)");
    choices.tile = TileShape{m, n, k};
  }
  if (!cluster.is_none()) {
    const auto sizes = to_sizes(cluster, 2, "cluster", "two integers, such as (2, 1)");
    choices.cluster = ClusterShape{sizes[0], sizes[1]};
  }
  if (!stages.is_none()) choices.stages = to_int(stages, "stages");
  if (!raster.is_none()) choices.raster = parse_raster(to_text(raster, "raster"));
  if (!swizzle.is_none()) choices.swizzle = to_int(swizzle, "swizzle");
  if (!sm_limit.is_none()) choices.sm_limit = to_int(sm_limit, "sm_limit");
  return choices;
}

}  // namespace tilery::python
