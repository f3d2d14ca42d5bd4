#include "format.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <span>

#include "bindings.h"
#include "core/format.h"
#include "routing.h"

namespace tilery::python {
namespace {

using namespace nb::literals;

PyObject* format_type = nullptr;  // Set when the module is imported. The class has no subclasses.

DType to_type(nb::handle object, Subject subject, std::span<const DType> valid) {
  return parse_dtype(to_text(object, subject), subject.text(), valid);
}

int to_side(nb::handle side, nb::handle block, std::string_view form) {
  if (side.is_none()) return whole_axis;
  const std::optional<int> size = as_integer<int>(side);
  if (!size) refuse_form(block, {"Format", "block"}, form);
  return *size;
}

void init_format(Format* self, nb::handle element, nb::handle scale, nb::handle block) {
  constexpr std::string_view form = "rows and columns, such as (1, 128), with None for the whole of an axis";
  if ((!nb::isinstance<nb::tuple>(block) && !nb::isinstance<nb::list>(block)) || nb::len(block) != 2)
    refuse_form(block, {"Format", "block"}, form);
  const Format format{to_type(element, {"Format", "element"}, element_types),
                      to_type(scale, {"Format", "scale"}, scale_types),
                      {to_side(block[0], block, form), to_side(block[1], block, form)}};
  check_format(format, "Format: this");
  new (self) Format(format);
}

nb::tuple block_of(const Format& format) {
  const auto side = [](int size) { return size == whole_axis ? std::nullopt : std::optional(size); };
  return nb::make_tuple(side(format.block.rows), side(format.block.columns));
}

nb::dict presets() {
  nb::dict formats;
  for (const auto& [name, format] : format_presets()) formats[nb::cast(name)] = nb::cast(format, nb::rv_policy::copy);
  return formats;
}

}  // namespace

std::optional<Format> as_format(nb::handle object) {
  if (const nb::handle held = unwrapped(object); held.type().is(format_type) && nb::inst_ready(held))
    return *nb::inst_ptr<Format>(held);
  std::string_view name;
  return nb::isinstance<nb::str>(object) && nb::try_cast(object, name) ? find_format(name) : std::nullopt;
}

Format to_format(nb::handle object, Subject subject) {
  if (const std::optional<Format> format = as_format(object)) return *format;
  if (!nb::isinstance<nb::str>(object)) refuse_form(object, subject, "a ty.Format or a name, such as \"fp8_1x128\"");
  return parse_format(to_text(object, subject), subject.text());
}

void bind_format(nb::module_& module) {
  auto type =
      nb::class_<Format>(module, "Format", nb::is_final())
          .def("__init__", init_format, "element"_a.none(), "scale"_a.none(), "block"_a.none())
          .def_static(
              "preset", [](nb::handle name) { return to_format(name, {"Format.preset", "name"}); }, "name"_a.none())
          .def_static("presets", presets)
          .def_prop_ro("element", [](const Format& self) { return concat(self.element); })
          .def_prop_ro("scale", [](const Format& self) { return concat(self.scale); })
          .def_prop_ro("block", block_of)
          .def(
              "__eq__", [](const Format& self, nb::handle other) { return as_format(other) == self; }, "other"_a.none())
          .def("__hash__", [](const Format& self) { return nb::hash(nb::cast(concat(self))); });
  format_type = type.ptr();
}

}  // namespace tilery::python
