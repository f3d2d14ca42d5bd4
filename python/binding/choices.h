// GemmChoices as the keywords of `gemm`, and back.
#pragma once

#include "arguments.h"
#include "tilery/gemm.h"

namespace tilery::python {

/// None leaves a choice to the planner. An unknown keyword is a TypeError, as for any Python function.
GemmChoices to_choices(const nb::dict& keywords, std::string_view operation = "gemm");

/// Only the choices that are set.
nb::dict to_keywords(const GemmChoices& choices);

}  // namespace tilery::python
