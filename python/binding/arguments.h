// Python's numbers, strings and tuples as C++ values. Only their form is checked here; the library judges the values.
#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>

#include "tilery/gemm.h"

namespace tilery::python {

namespace nb = nanobind;

/// Each throws InvalidArgument with the name of the argument.
double to_number(nb::handle value, std::string_view name);
/// The view lives as long as `value`.
std::string_view to_text(nb::handle value, std::string_view name);

/// None leaves a choice to the planner.
GemmChoices to_choices(nb::handle kernel, nb::handle tile, nb::handle cluster, nb::handle stages, nb::handle raster,
                       nb::handle swizzle, nb::handle sm_limit);

}  // namespace tilery::python
