// An array of any framework, or a ty.Planar of two, as the operations see it. The frameworks themselves are in
// tilery/_frameworks.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "arguments.h"
#include "planar.h"
#include "tilery/tensor.h"

namespace tilery::python {

namespace nb = nanobind;

class Array {
 public:
  enum class Use : std::uint8_t { read, write };

  /// Throws InvalidArgument about the subject for anything that cannot be viewed.
  Array(nb::handle object, Subject subject, Use use = Use::read) : Array(object, as_planar(object), subject, use) {}

  [[nodiscard]] const TensorView& view() const { return view_; }
  [[nodiscard]] const nb::object& object() const { return planar_.is_valid() ? planar_ : object_; }
  [[nodiscard]] bool same_framework(const Array& other) const;
  /// False for an outline, which has only a shape and a type.
  [[nodiscard]] bool has_memory() const;
  /// Whether the framework would now record an operation on it for a backward pass.
  [[nodiscard]] bool wants_gradient() const;

  /// Changes the view alone. Real values stay as they are.
  void conjugate() { view_ = view_.conjugated(); }

  /// A new, dense array of the same framework and device, or a ty.Planar of two. Throws OutOfMemory about the subject.
  /// An `order` lists the axes from the outermost in memory to the innermost, and applies if the framework has strides.
  [[nodiscard]] Array empty(const Dims& shape, DType dtype, Subject subject, const Dims& order = {}) const;
  /// The type of the arrays in which this framework keeps such codes or scales: their own, or else bytes.
  [[nodiscard]] DType holder_of(DType dtype) const;
  /// Reads one of our names, or the dtype of any framework. It must be `allowed`; a refusal adds `otherwise` to those.
  [[nodiscard]] DType parse_dtype(nb::handle dtype, Subject subject, std::span<const DType> allowed,
                                  std::string_view otherwise = {}) const;

  /// For arrays on a GPU. Nothing if the framework keeps its streams to itself.
  [[nodiscard]] std::optional<Stream> current_stream() const;
  /// Waits until the framework has finished with the array.
  void drain() const;
  /// Tells the framework that the contents have changed.
  void mark_written() const;

 private:
  struct Kind;
  static const Kind& kind_of(nb::handle object, Subject subject);
  Array(const Kind& kind, nb::object object, const TensorView& view);
  Array(nb::handle object, const PlanarObject* parts, Subject subject, Use use);
  void view_object(Subject subject, Use use);
  [[nodiscard]] Array empty_single(const Dims& shape, DType dtype, Subject subject, const Dims& order) const;
  /// This has been the real part of `whole`, and becomes all of it.
  void join(const Array& imaginary, nb::object whole);

  const Kind* kind_;
  nb::object object_;  // Of a ty.Planar, the real part.
  nb::object planar_;
  nb::object owner_;  // Keeps alive a copy or an export that the view points into.
  TensorView view_;
};

/// Nothing for None.
inline std::optional<Array> optional_array(nb::handle object, Subject subject, Array::Use use = Array::Use::read) {
  if (object.is_none()) return std::nullopt;
  return std::optional<Array>(std::in_place, object, subject, use);
}

inline std::optional<TensorView> optional_view(const std::optional<Array>& array) {
  return array ? std::optional(array->view()) : std::nullopt;
}

}  // namespace tilery::python
