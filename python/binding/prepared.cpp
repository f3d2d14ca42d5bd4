#include "prepared.h"

#include <nanobind/stl/string.h>

#include <cstdint>
#include <utility>

#include "bindings.h"
#include "core/format.h"
#include "holder.h"
#include "ops/check_quantized.h"
#include "ops/prepare.h"
#include "quantized.h"
#include "queue.h"

namespace tilery::python {
namespace {

using namespace nb::literals;

PyObject* prepared_type = nullptr;  // Set when the module is imported. The class has no subclasses.

PreparedObject::Like like(const TensorView& view) { return {view.shape, view.dtype}; }

PreparedObject run_prepare(nb::handle object) {
  constexpr Subject subject{"prepare", "weight"};
  const QuantizedObject& held = to_quantized(object, subject);
  const OperandArrays arrays(object, subject);
  const Quantized& given = *arrays.ref().quantized;
  const auto bytes = static_cast<std::int64_t>(prepared_bytes(given));
  const Array storage = arrays.first().empty({bytes}, DType::uint8, {"prepare", "result"});
  PreparedObject result{.storage = storage.object(),
                        .views = describe_prepared(given),
                        .input_scale = held.input_scale,
                        .scale_layout = held.scale_layout,
                        .codes = like(given.codes),
                        .scales = like(given.scales)};
  if (given.global_scale) result.global_scale = like(*given.global_scale);
  if (given.zeros) result.zeros = like(*given.zeros);
  if (given.group_index) result.group_index = like(*given.group_index);

  Queue queue(arrays.first());
  arrays.for_each([&](const Array& array) { queue.admit(array); });
  queue.run(storage.view(), [&] { prepare(given, storage.view(), {.stream = queue.stream()}); });
  return result;
}

}  // namespace

const PreparedObject* as_prepared(nb::handle object) { return held_in<PreparedObject>(object, prepared_type); }

nb::object unprepared(const PreparedObject& weight) {
  constexpr std::string_view operation = "unprepare";
  const Array storage(weight.storage, {operation, "weight"});
  Prepared from = weight.views;
  from.storage = storage.view();
  const auto allocate = [&](const std::optional<PreparedObject::Like>& like) {
    return like ? storage.empty(like->shape, storage.holder_of(like->dtype), {operation, "result"}).object()
                : nb::none();
  };
  const QuantizedObject result{.codes = allocate(weight.codes),
                               .scales = allocate(weight.scales),
                               .format = from.format,
                               .global_scale = allocate(weight.global_scale),
                               .zeros = allocate(weight.zeros),
                               .columns = from.stored_shape[-1],
                               .is_transposed = from.is_transposed,
                               .group_index = allocate(weight.group_index),
                               .scale_layout = weight.scale_layout,
                               .input_scale = weight.input_scale};
  const OperandArrays arrays(result, operation);
  const Quantized& to = *arrays.ref().quantized;
  Quantized in_rows = to;
  std::optional<Array> scales_in_rows;
  if (to.scale_layout != ScaleLayout::rows) {
    const Dims grid = block_grid(from.stored_shape, from.format.block);
    in_rows.scales = scales_in_rows.emplace(storage.empty(grid, to.scales.dtype, {operation, "result"})).view();
    in_rows.scale_layout = ScaleLayout::rows;
  }
  const Queue queue(storage);
  queue.run(to.codes.empty() ? to.scales : to.codes, [&] {
    unprepare(from, in_rows, {.stream = queue.stream()});
    if (scales_in_rows) convert_scales(in_rows, to, {.stream = queue.stream()});
  });
  return nb::cast(result);
}

void bind_prepared(nb::module_& module) {
  auto type = nb::class_<PreparedObject>(module, "Prepared", nb::is_final(), collector_slots<PreparedObject>())
                  .def("unprepare", unprepared)
                  .def("__repr__", [](const PreparedObject& self) {
                    return concat("<Prepared ", self.views.format, ' ', self.views.shape(),
                                  self.views.is_transposed ? ", transposed>" : ">");
                  });
  def_stored_matrices(type);
  prepared_type = type.ptr();
  module.def("prepare", run_prepare, "weight"_a.none());
}

}  // namespace tilery::python
