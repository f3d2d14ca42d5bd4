// What the parts of attention's validation share.
#pragma once

#include <optional>
#include <string_view>

#include "core/text.h"
#include "ops/check_view.h"

namespace tilery::attention_arguments {

// These count from the end, since packed sequences have no batch axis.
inline constexpr int seq_axis = -3;
inline constexpr int head_axis = -2;
inline constexpr int dim_axis = -1;

inline Argument argument(std::string_view name, const TensorView& view) { return {"attention", name, view}; }

inline void check_int32(const Argument& given) {
  if (given.view.dtype != DType::int32) refuse("attention: ", given, " must be int32. Convert it.");
  check_view(given);
}

/// By numpy's rules. Nothing if they do not allow it.
inline std::optional<TensorView> broadcast(const TensorView& given, const Dims& shape) {
  if (given.rank() > shape.size()) return std::nullopt;
  TensorView view = given;
  view.shape = view.strides = shape;
  for (int axis = -shape.size(); axis < 0; ++axis) {
    const bool repeats = -axis > given.rank() || given.shape[axis] == 1;
    if (!repeats && given.shape[axis] != shape[axis]) return std::nullopt;
    view.strides[axis] = repeats ? 0 : given.strides[axis];
  }
  return view;
}

/// Packed sequences become a batch of one.
inline TensorView batched(const TensorView& given, bool is_packed) {
  if (!is_packed) return given;
  TensorView view = given;
  view.shape = {1};
  view.strides = {0};
  for (int axis = 0; axis < given.rank(); ++axis) {
    view.shape.push_back(given.shape[axis]);
    view.strides.push_back(given.strides[axis]);
  }
  return view;
}

inline Dims lse_shape(const Dims& out) {
  return out.size() == 3 ? Dims{out[head_axis], out[seq_axis]} : Dims{out[0], out[head_axis], out[seq_axis]};
}

inline void check_type_and_shape(const Argument& given, DType dtype, const Dims& shape) {
  check_view(given);
  if (given.view.dtype != dtype || given.view.shape != shape)
    refuse(given.operation, ": ", given, " must be ", dtype, ' ', shape, ". Pass such a tensor.");
}

}  // namespace tilery::attention_arguments
