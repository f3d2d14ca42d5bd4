// The forms that the options of attention take in Python.
#pragma once

#include <optional>

#include "arguments.h"
#include "tilery/attention.h"

namespace tilery::python {

Causal to_causal(nb::handle value);
Window to_window(nb::handle value);
/// Nothing for None. Refuses a number that fp32 would turn into 0 or infinity.
std::optional<float> to_optional_float(nb::handle value, Subject subject);

}  // namespace tilery::python
