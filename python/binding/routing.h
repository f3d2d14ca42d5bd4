// Python's ty.Format, ty.Quantized and their like are plain classes, so that PyTorch can trace them. Each wraps an
// object of the binding.
#pragma once

#include <nanobind/nanobind.h>

namespace tilery::python {

/// What `object` wraps, which lives as long as it does. Any other object stands for itself.
nanobind::handle unwrapped(nanobind::handle object);

}  // namespace tilery::python
