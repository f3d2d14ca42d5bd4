#include "array.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <limits>
#include <unordered_map>
#include <utility>
#include <vector>

#include "arguments.h"
#include "base.h"
#include "bindings.h"
#include "core/complex.h"
#include "core/text.h"
#include "dlpack_view.h"
#include "torch_path.h"

namespace tilery::python {
namespace {

using namespace nb::literals;
using Numbers = std::vector<std::int64_t>;

nb::module_ frameworks() { return nb::module_::import_("tilery._frameworks"); }

/// What an adapter returns for an array.
struct View {
  TensorView view;
  nb::object owner;
};

View view_of_memory(nb::object owner, std::uintptr_t address, const std::string& dtype, const Numbers& shape,
                    const Numbers& strides, std::optional<int> gpu, bool writable, bool conjugated) {
  TensorView view(reinterpret_cast<void*>(address), tilery::parse_dtype(dtype, "dtype"), Dims(shape), Dims(strides),
                  gpu ? Device::cuda(*gpu) : Device::cpu());
  view.writable = writable;
  return {conjugated ? view.conjugated() : view, std::move(owner)};
}

// The capsule is never marked as consumed, so it releases the tensor when it dies.
std::optional<View> view_of_capsule(nb::object capsule) {
  const auto* managed = static_cast<const DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  if (managed == nullptr) throw nb::python_error();
  const std::optional<TensorView> view = to_view(managed->dl_tensor);
  if (!view) return std::nullopt;
  return View{*view, std::move(capsule)};
}

}  // namespace

/// What is known of one Python type.
struct Array::Kind {
  nb::object type;  // Held, so that no other type can take its address.
  nb::object framework;
  std::optional<TorchPath> torch;
  bool has_fp8 = false;
  bool has_memory = true;
  nb::object gradient_flag;  // The name of an attribute, or None.
};

const Array::Kind& Array::kind_of(nb::handle object, Subject subject) {
  // Guarded by the GIL, and never destroyed, since the interpreter is gone by then.
  static auto& kinds = *new std::unordered_map<PyObject*, Kind>;
  const nb::handle type = object.type();
  if (const auto found = kinds.find(type.ptr()); found != kinds.end()) return found->second;

  Kind kind{nb::borrow(type), frameworks().attr("framework_of")(object, subject.text())};
  if (nb::cast<bool>(kind.framework.attr("has_short_path"))) kind.torch.emplace(type);
  kind.has_fp8 = nb::cast<bool>(kind.framework.attr("has_fp8")());
  kind.has_memory = nb::cast<bool>(kind.framework.attr("has_memory"));
  kind.gradient_flag = kind.framework.attr("gradient_flag");
  return kinds.try_emplace(type.ptr(), std::move(kind)).first->second;
}

Array::Array(const Kind& kind, nb::object object, const TensorView& view)
    : kind_(&kind), object_(std::move(object)), view_(view) {}

Array::Array(nb::handle object, const PlanarObject* parts, Subject subject, Use use)
    : kind_(&kind_of(parts != nullptr ? nb::handle(parts->real) : object, subject)),
      object_(parts != nullptr ? parts->real : nb::borrow(object)) {
  view_object(subject, use);
  if (parts == nullptr) return;
  Array imaginary(kind_of(parts->imaginary, subject), parts->imaginary, {});
  imaginary.view_object(subject, use);
  join(imaginary, nb::borrow(object));
  if (parts->is_conjugated) conjugate();
}

void Array::join(const Array& imaginary, nb::object whole) {
  view_ = join_parts(view_, imaginary.view_);
  planar_ = std::move(whole);
  if (imaginary.owner_.is_valid())
    owner_ = owner_.is_valid() ? nb::make_tuple(owner_, imaginary.owner_) : imaginary.owner_;
}

void Array::view_object(Subject subject, Use use) {
  const nb::handle object = object_;
  if (const std::optional<TensorView> view = kind_->torch ? kind_->torch->view(object) : std::nullopt) {
    view_ = *view;
    return;
  }
  const int rank = nb::cast<int>(nb::getattr(object, "ndim", nb::int_(0)));
  if (rank > max_rank) {
    refuse(subject.text(), " has ", rank, " axes, but at most ", max_rank,
           " are supported. Merge some of its batch axes.");
  }
  owner_ = kind_->framework.attr(use == Use::write ? "view_output" : "view")(object, subject.text());
  view_ = nb::cast<const View&>(owner_).view;
}

bool Array::same_framework(const Array& other) const { return kind_->framework.is(other.kind_->framework); }

bool Array::has_memory() const { return kind_->has_memory; }

bool Array::wants_gradient() const {
  return !kind_->gradient_flag.is_none() && nb::getattr(object_, kind_->gradient_flag).is(Py_True) &&
         nb::cast<bool>(kind_->framework.attr("records_gradients")());
}

Array Array::empty(const Dims& shape, DType dtype, Subject subject, const Dims& order) const {
  if (!is_planar(dtype)) return empty_single(shape, dtype, subject, order);
  Array result = empty_single(shape, part_type(dtype), subject, order);
  const Array imaginary = empty_single(shape, part_type(dtype), subject, order);
  result.join(imaginary, nb::cast(PlanarObject{result.object_, imaginary.object_}));
  return result;
}

Array Array::empty_single(const Dims& shape, DType dtype, Subject subject, const Dims& order) const {
  const bool is_permuted = !std::ranges::is_sorted(order);
  if (const auto& torch = kind_->torch) {
    nb::object tensor = is_permuted
                            ? torch->empty_in_order(object_, shape, dtype, order)
                            : torch->empty(object_, shape, dtype == view_.dtype ? std::nullopt : std::optional(dtype));
    if (tensor.is_valid()) {
      const Kind& kind = kind_of(tensor, subject);
      if (const auto view = torch->view_of_new(tensor)) return {kind, std::move(tensor), *view};
    }
  }

  Bytes size{static_cast<double>(size_bytes(dtype))};
  for (const std::int64_t extent : shape) size.count *= static_cast<double>(extent);
  // Frameworks answer a size that overflows in all sorts of ways, so they are not asked.
  if (size.count < static_cast<double>(std::numeric_limits<std::int64_t>::max())) {
    const nb::object array =
        kind_->framework.attr("try_empty")(object_, Numbers(shape.begin(), shape.end()), concat(dtype),
                                           is_permuted ? Numbers(order.begin(), order.end()) : Numbers());
    if (!array.is_none()) return {array, subject};
  }
  throw OutOfMemory(concat(subject.operation, ": the ", subject.name, " (", dtype, " ", shape, ") needs ", size,
                           ", which ", view_.device, " cannot provide. Free some memory, or split the problem."));
}

DType Array::holder_of(DType dtype) const { return is_fp8(dtype) && !kind_->has_fp8 ? DType::uint8 : dtype; }

DType Array::parse_dtype(nb::handle dtype, Subject subject, std::span<const DType> allowed,
                         std::string_view otherwise) const {
  const std::optional<DType> known = kind_->torch ? kind_->torch->dtype(dtype) : std::nullopt;
  if (known && std::ranges::count(allowed, *known) > 0) return *known;
  const nb::object spelled =
      nb::isinstance<nb::str>(dtype) ? nb::borrow(dtype) : frameworks().attr("dtype_name")(dtype);
  return tilery::parse_dtype(to_text(spelled, subject), subject.text(), allowed, otherwise);
}

std::optional<Stream> Array::current_stream() const {
  if (kind_->torch) return kind_->torch->current_stream(view_.device);
  const nb::object stream = kind_->framework.attr("stream")(object_);
  if (stream.is_none()) return std::nullopt;
  return reinterpret_cast<Stream>(nb::cast<std::uintptr_t>(stream));
}

void Array::drain() const { kind_->framework.attr("drain")(object_); }

void Array::mark_written() const {
  const nb::object mark = kind_->framework.attr("mark_written");
  mark(object_);
  if (planar_.is_valid()) mark(as_planar(planar_)->imaginary);
}

void bind_views(nb::module_& module) {
  nb::class_<View>(module, "View")
      .def_static("of_memory", view_of_memory, "owner"_a, "address"_a, "dtype"_a, "shape"_a, "strides"_a,
                  "gpu"_a.none(), "writable"_a, "conjugated"_a = false)
      .def_static("of_capsule", view_of_capsule);
}

}  // namespace tilery::python
