#include "sparse.h"

#include <nanobind/stl/string.h>

#include <cstdint>

#include "bindings.h"
#include "core/format.h"
#include "holder.h"
#include "ops/prepared_layout.h"
#include "ops/sparse.h"
#include "ops/sparse_layout.h"
#include "quantized.h"
#include "queue.h"

namespace tilery::python {
namespace {

using namespace nb::literals;

PyObject* sparse_type = nullptr;  // Set when the module is imported. The class has no subclasses.

SparseObject sparsify_anew(nb::handle object, bool prune) {
  const OperandArrays arrays(object, {"sparsify", "weight"});
  const Operand weight = arrays.operand();
  const auto bytes = static_cast<std::int64_t>(sparse_bytes(weight));
  const Array storage = arrays.first().empty({bytes}, DType::uint8, {"sparsify", "result"});
  SparseObject result{.storage = storage.object(), .views = describe_sparse(arrays.ref())};
  if (const QuantizedObject* held = as_quantized(object)) {
    result.scales = held->scales;
    result.global_scale = held->global_scale;
    result.input_scale = held->input_scale;
    result.format = held->format;
    result.codes_type = arrays.first().view().dtype;
    result.was_transposed = held->is_transposed;
  }

  Queue queue(arrays.first());
  arrays.for_each([&](const Array& array) { queue.admit(array); });
  queue.run(storage.view(), [&] { sparsify(weight, storage.view(), {.prune = prune, .stream = queue.stream()}); });
  return result;
}

SparseObject run_sparsify(nb::handle object, nb::handle prune_object) {
  const bool prune = to_flag(prune_object, {"sparsify", "prune"});
  const SparseObject* held = as_sparse(object);
  if (held != nullptr && held->views.is_transposed) {
    refuse("sparsify: `weight` is a transposed Sparse, whose groups of four lie along its other axis. Pass it as it ",
           "is to `gemm`, or sparsify its `to_dense()`.");
  }
  return sparsify_anew(object, prune);
}

nb::object densified(const SparseObject& self) {
  constexpr std::string_view operation = "to_dense";
  const Array storage(self.storage, {operation, "weight"});
  const std::optional<Array> scales = optional_array(self.scales, {operation, "scales"});
  const std::optional<Array> global_scale = optional_array(self.global_scale, {operation, "global_scale"});
  Sparse from = self.on(storage, scales, global_scale);
  if (self.format) from.is_transposed = self.was_transposed;  // The codes lie as the scales expect them to.
  const Dims shape = from.is_transposed ? from.shape() : codes_shape(from);
  const Array values = storage.empty(shape, self.format ? self.codes_type : from.element, {operation, "result"});
  TensorView out = values.view();
  out.dtype = from.element;
  const Queue queue(storage);
  queue.run(out, [&] { to_dense(from, out, queue.stream()); });
  if (!self.format) return values.object();
  const bool ends_half = from.element == DType::e2m1 && from.stored_shape[-1] % 2 != 0;
  return nb::cast(QuantizedObject{.codes = values.object(),
                                  .scales = self.scales,
                                  .format = *self.format,
                                  .global_scale = self.global_scale,
                                  .columns = ends_half ? std::optional(from.stored_shape[-1]) : std::nullopt,
                                  .is_transposed = self.was_transposed != self.views.is_transposed,
                                  .scale_layout = from.scale_layout,
                                  .input_scale = self.input_scale});
}

}  // namespace

Sparse SparseObject::on(const Array& storage_array, const std::optional<Array>& scales_array,
                        const std::optional<Array>& global_scale_array) const {
  Sparse result = views;
  result.storage = storage_array.view();
  result.scales = optional_view(scales_array);
  result.global_scale = optional_view(global_scale_array);
  if (scales_array && format && was_transposed) {
    const Quantized original{.codes = shape_only(result.storage, views.element, views.stored_shape).transposed(),
                             .scales = scales_array->view(),
                             .format = *format,
                             .is_transposed = true};
    result.scales = describe_sparse(original).scales;
  }
  return result;
}

const SparseObject* as_sparse(nb::handle object) { return held_in<SparseObject>(object, sparse_type); }

void bind_sparse(nb::module_& module) {
  auto type = nb::class_<SparseObject>(module, "Sparse", nb::is_final(), collector_slots<SparseObject>())
                  .def("to_dense", densified)
                  .def("__repr__", [](const SparseObject& self) {
                    return concat("<Sparse ", self.format ? concat(*self.format) : concat(self.views.element), ' ',
                                  self.views.shape(), self.views.is_transposed ? ", transposed>" : ">");
                  });
  def_stored_matrices(type);
  sparse_type = type.ptr();
  module.def("sparsify", run_sparsify, "weight"_a.none(), "prune"_a.none());
}

}  // namespace tilery::python
