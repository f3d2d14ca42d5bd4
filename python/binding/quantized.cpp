#include "quantized.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

#include "bindings.h"
#include "core/format.h"
#include "holder.h"
#include "ops/check_quantized.h"

namespace tilery::python {
namespace {

using namespace nb::literals;

PyObject* quantized_type = nullptr;  // Set when the module is imported. The class has no subclasses.

Dims last_axis_outermost(int rank) {
  Dims order;
  for (int place = 0; place < rank; ++place) order.push_back((place + rank - 1) % rank);
  return order;
}

void init_quantized(QuantizedObject* self, nb::handle codes, nb::handle scales, nb::handle format,
                    nb::handle global_scale, nb::handle zeros, nb::handle group_index, nb::handle shape,
                    nb::handle scale_layout, nb::handle input_scale) {
  constexpr std::string_view operation = "Quantized";
  QuantizedObject made{nb::borrow(codes), nb::borrow(scales), to_format(format, {operation, "format"}),
                       nb::borrow(global_scale), nb::borrow(zeros)};
  made.group_index = nb::borrow(group_index);
  const Subject layout{operation, "scale_layout"};
  made.scale_layout = parse_scale_layout(to_text(scale_layout, layout), layout.text());
  made.input_scale = nb::borrow(input_scale);
  if (const auto scale = optional_array(input_scale, {operation, "input_scale"})) {
    const TensorView& view = scale->view();
    if (view.dtype != fp32 || std::ranges::count(view.shape, 1) != view.rank())
      refuse(operation, ": `input_scale` (", view, ") must be one fp32 element.");
  }
  std::optional<Dims> stated;
  if (!shape.is_none()) {
    stated.emplace(to_integers<std::int64_t>(shape, 1, max_rank, {operation, "shape"}, "sizes, such as (4096, 1001)"));
    made.columns = (*stated)[-1];
  }
  const OperandArrays arrays(made, operation);
  const Dims found = check_quantized(operation, "", *arrays.ref().quantized).view.shape;
  if (stated && *stated != found) {
    refuse(operation, ": `shape` is ", *stated, ", but `codes` (", arrays.first().view(),
           ") holds values of the shape ", found, ". Reshape the codes, or leave `shape` unset.");
  }
  new (self) QuantizedObject(std::move(made));
}

QuantizedObject unchecked(const nb::tuple& arrays, const Format& format, std::string_view layout,
                          std::optional<std::int64_t> columns, bool is_transposed) {
  const ScaleLayout scale_layout = parse_scale_layout(layout, "Quantized: `scale_layout`");
  return on_arrays(
      QuantizedObject{
          .format = format, .columns = columns, .is_transposed = is_transposed, .scale_layout = scale_layout},
      arrays);
}

Dims shape_of(const QuantizedObject& self) {
  const Array codes(self.codes, {"Quantized", "codes"});
  return Quantized{
      .codes = codes.view(), .format = self.format, .columns = self.columns, .is_transposed = self.is_transposed}
      .shape();
}

/// Equal just if their formats, layouts of scales and parities of columns are. It is quicker to make than their names.
nb::tuple signature_of(const QuantizedObject& self) {
  const auto& [element, scale, block] = self.format;
  return nb::make_tuple(static_cast<int>(element), static_cast<int>(scale), block.rows, block.columns,
                        static_cast<int>(self.scale_layout), self.columns.value_or(0) % 2);
}

/// Pickles outlive releases. Other fields need another version, and `restore` must go on reading each one.
constexpr int state_version = 2;

nb::tuple state_of(const QuantizedObject& self) {
  return nb::make_tuple(state_version, self.codes, self.scales, self.format, self.global_scale, self.zeros,
                        self.columns, self.is_transposed, self.group_index, concat(self.scale_layout),
                        self.input_scale);
}

void restore(QuantizedObject* self, nb::handle state) {
  using Version1 =
      std::tuple<int, nb::object, nb::object, Format, nb::object, nb::object, std::optional<std::int64_t>, bool>;
  const std::tuple<nb::object, std::string, nb::object> since_version_2{nb::none(), "rows", nb::none()};
  Version1 old;
  auto fields = std::tuple_cat(old, since_version_2);
  if (nb::try_cast(state, old) && std::get<0>(old) == 1) {
    fields = std::tuple_cat(old, since_version_2);
  } else if (!nb::try_cast(state, fields) || std::get<0>(fields) != state_version) {
    refuse("Quantized: the pickle is damaged, or comes from a newer Tilery. Load it with the one that saved it.");
  }
  const auto& [version, codes, scales, format, global_scale, zeros, columns, is_transposed, group_index, layout,
               input_scale] = fields;
  new (self)
      QuantizedObject{codes,         scales,      format,
                      global_scale,  zeros,       columns,
                      is_transposed, group_index, parse_scale_layout(layout, "Quantized: the pickle's `scale_layout`"),
                      input_scale};
}

}  // namespace

OperandArrays::Parts::Parts(const Array& codes, const Format& format, Array scales_array,
                            std::optional<Array> global_scale_array, std::optional<Array> zeros_array,
                            std::optional<std::int64_t> columns)
    : scales(std::move(scales_array)),
      global_scale(std::move(global_scale_array)),
      zeros(std::move(zeros_array)),
      views{.codes = codes.view(), .scales = scales.view(), .format = format, .columns = columns} {
  if (global_scale) views.global_scale = global_scale->view();
  if (zeros) views.zeros = zeros->view();
}

OperandArrays::OperandArrays(nb::handle object, Subject subject, Uses uses)
    : OperandArrays(object, as_quantized(object), as_prepared(object), as_sparse(object), subject, uses) {}

OperandArrays::OperandArrays(nb::handle object, const QuantizedObject* held, const PreparedObject* prepared,
                             const SparseObject* sparse, Subject subject, Uses uses)
    : given_(object),
      uses_(uses),
      first_(held != nullptr       ? nb::handle(held->codes)
             : prepared != nullptr ? nb::handle(prepared->storage)
             : sparse != nullptr   ? nb::handle(sparse->storage)
                                   : object,
             subject, uses.first) {
  if (prepared != nullptr) prepared_.emplace(prepared->views).storage = first_.view();
  if (sparse != nullptr) {
    sparse_scales_ = optional_array(sparse->scales, subject);
    sparse_global_scale_ = optional_array(sparse->global_scale, subject);
    sparse_ = sparse->on(first_, sparse_scales_, sparse_global_scale_);
  }
  if (held == nullptr) return;
  parts_.emplace(first_, held->format, Array(held->scales, subject, uses.scales),
                 optional_array(held->global_scale, subject, uses.global_scale), optional_array(held->zeros, subject),
                 held->columns);
  take_arrangement(*held, subject);
}

OperandArrays::OperandArrays(const QuantizedObject& made, std::string_view operation)
    : OperandArrays(made.format, {made.codes, {operation, "codes"}}, {made.scales, {operation, "scales"}},
                    optional_array(made.global_scale, {operation, "global_scale"}),
                    optional_array(made.zeros, {operation, "zeros"}), made.columns) {
  take_arrangement(made, {operation, "group_index"});
}

void OperandArrays::take_arrangement(const QuantizedObject& held, Subject group_index) {
  Quantized& views = parts_->views;
  views.is_transposed = held.is_transposed;
  views.scale_layout = held.scale_layout;
  if (!held.group_index.is_none())
    views.group_index = parts_->group_index.emplace(held.group_index, group_index).view();
}

OperandArrays::OperandArrays(Array plain) : first_(std::move(plain)) {}

OperandArrays::OperandArrays(const Format& format, Array codes, Array scales, std::optional<Array> global_scale,
                             std::optional<Array> zeros, std::optional<std::int64_t> columns, ScaleLayout scale_layout)
    : first_(std::move(codes)),
      parts_(std::in_place, first_, format, std::move(scales), std::move(global_scale), std::move(zeros), columns) {
  parts_->views.scale_layout = scale_layout;
}

nb::object OperandArrays::object() const {
  if (given_.is_valid()) return nb::borrow(given_);
  if (!parts_) return first_.object();
  const auto or_none = [](const std::optional<Array>& array) { return array ? array->object() : nb::none(); };
  return nb::cast(QuantizedObject{.codes = first_.object(),
                                  .scales = parts_->scales.object(),
                                  .format = parts_->views.format,
                                  .global_scale = or_none(parts_->global_scale),
                                  .zeros = or_none(parts_->zeros),
                                  .columns = parts_->views.columns,
                                  .scale_layout = parts_->views.scale_layout});
}

void OperandArrays::mark_written() const {
  if (uses_.first == Array::Use::write) first_.mark_written();
  if (!parts_) return;
  if (uses_.scales == Array::Use::write) parts_->scales.mark_written();
  if (uses_.global_scale == Array::Use::write && parts_->global_scale) parts_->global_scale->mark_written();
}

const QuantizedObject* as_quantized(nb::handle object) { return held_in<QuantizedObject>(object, quantized_type); }

const QuantizedObject& to_quantized(nb::handle object, Subject subject) {
  const QuantizedObject* held = as_quantized(object);
  if (as_prepared(object) != nullptr)
    refuse(subject.text(), " is prepared, but must be a ty.Quantized. Pass its `unprepare()`.");
  if (as_sparse(object) != nullptr)
    refuse(subject.text(), " is sparse, but must be a ty.Quantized. If it has scales, its `to_dense()` is one.");
  if (held == nullptr) {
    refuse(subject.text(), " is of type ", nb::type_name(object.type()).c_str(),
           ", but must be a ty.Quantized. Wrap the codes and the scales in one.");
  }
  return *held;
}

Array empty_codes(const Array& like, const QuantizedLayout& layout, Subject subject) {
  return like.empty(layout.codes_shape, like.holder_of(layout.codes_type), subject);
}

Array empty_scales(const Array& like, const QuantizedLayout& layout, const Format& format, Subject subject) {
  const bool by_columns = format.block == fresh_scale_block && format.scale == fp32;
  return like.empty(layout.scales_shape, like.holder_of(layout.scales_type), subject,
                    by_columns ? last_axis_outermost(layout.scales_shape.size()) : Dims());
}

void bind_quantized(nb::module_& module) {
  auto type =
      nb::class_<QuantizedObject>(module, "Quantized", nb::is_final(), collector_slots<QuantizedObject>())
          .def("__init__", init_quantized, "codes"_a.none(), "scales"_a.none(), "format"_a.none(), nb::kw_only(),
               "global_scale"_a = nb::none(), "zeros"_a = nb::none(), "group_index"_a = nb::none(),
               "shape"_a = nb::none(), "scale_layout"_a.none() = "rows", "input_scale"_a = nb::none())
          .def_static("unchecked", unchecked, "arrays"_a, "format"_a, "scale_layout"_a, "columns"_a.none(),
                      "is_transposed"_a)
          .def_prop_ro("arrays", arrays_of<QuantizedObject>)
          .def_ro("columns", &QuantizedObject::columns)
          .def_prop_ro("signature", signature_of)
          .def_prop_ro("scale_layout", [](const QuantizedObject& self) { return concat(self.scale_layout); })
          .def_ro("is_transposed", &QuantizedObject::is_transposed)
          .def_prop_ro("format", [](const QuantizedObject& self) { return self.format; })
          .def("__repr__",
               [](const QuantizedObject& self) {
                 return concat("<Quantized ", self.format, ' ', shape_of(self),
                               self.group_index.is_none() ? "" : ", with a group index",
                               self.scale_layout == ScaleLayout::rows ? "" : ", interleaved scales",
                               self.is_transposed ? ", transposed>" : ">");
               })
          .def("__getstate__", state_of)
          .def("__setstate__", restore);
  quantized_type = type.ptr();
}

}  // namespace tilery::python
