#pragma once

#include <dlpack.h>

#include <optional>

#include "tilery/tensor.h"

namespace tilery::python {

/// Nothing if Tilery has no such element type or device.
std::optional<TensorView> to_view(const DLTensor& tensor);

}  // namespace tilery::python
