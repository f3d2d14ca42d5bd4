// ty.Prepared.
#pragma once

#include <array>
#include <optional>

#include "array.h"
#include "tilery/quantized.h"

namespace tilery::python {

struct PreparedObject {
  /// What it takes to allocate one of the original's arrays again.
  struct Like {
    Dims shape;
    DType dtype = fp32;
  };

  nb::object storage;
  Prepared views;  // Its storage is set for each call, as the array's address may change.
  nb::object input_scale;
  ScaleLayout scale_layout;
  Like codes;
  Like scales;
  std::optional<Like> global_scale;
  std::optional<Like> zeros;
  std::optional<Like> group_index;

  static constexpr std::array arrays{&PreparedObject::storage, &PreparedObject::input_scale};
};

/// Null for any other object.
const PreparedObject* as_prepared(nb::handle object);

/// A new ty.Quantized.
nb::object unprepared(const PreparedObject& weight);

}  // namespace tilery::python
