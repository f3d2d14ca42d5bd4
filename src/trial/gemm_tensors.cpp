#include "trial/gemm_tensors.h"

#include <algorithm>

#include "core/text.h"
#include "ops/gemm.h"
#include "runtime/machine.h"

namespace tilery {
namespace {

Dims matrices(Dims batch, std::int64_t rows, std::int64_t columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

/// Batches that do not match are left for `gemm` to refuse.
Dims broadcast(const Dims& left, const Dims& right) {
  Dims result = left.size() > right.size() ? left : right;
  for (int axis = -std::min(left.size(), right.size()); axis < 0; ++axis) {
    result[axis] = left[axis] == 1 ? right[axis] : left[axis];
  }
  return result;
}

Dims c_shape(CForm form, const Dims& d_shape) {
  switch (form) {
    case CForm::matrix: return {d_shape[-2], d_shape[-1]};
    case CForm::row: return {d_shape[-1]};
    case CForm::column: return {d_shape[-2], 1};
    case CForm::scalar: return {};
    case CForm::full:
    case CForm::output: break;
  }
  return d_shape;
}

}  // namespace

GemmLayouts::GemmLayouts(const GemmCase& test) {
  const Dims a_shape = matrices(test.a_batch, test.m, test.k);
  const Dims b_shape = matrices(test.b_batch, test.k, test.n);
  if (std::min(std::ranges::min(a_shape), std::ranges::min(b_shape)) < 0) {
    refuse("gemm: `a` would be ", a_shape, " and `b` ", b_shape, ", but sizes cannot be negative. Give 0 or more.");
  }
  const Dims d_shape = matrices(broadcast(test.a_batch, test.b_batch), test.m, test.n);

  a = lay_out(test.a_type, a_shape, test.a);
  b = lay_out(test.b_type, b_shape, test.b);
  d = lay_out(test.d_type, d_shape, test.d);
  if (test.beta) {
    c = test.c_form == CForm::output
            ? d
            : lay_out(test.c_type.value_or(test.d_type), c_shape(test.c_form, d_shape), test.c);
  }
  if (test.bias) bias = lay_out(test.bias_type.value_or(test.d_type), {test.n}, test.bias_storage);
}

double GemmLayouts::bytes() const {
  return a.buffer_bytes + b.buffer_bytes + d.buffer_bytes + (c ? c->buffer_bytes : 0) + (bias ? bias->buffer_bytes : 0);
}

void GemmLayouts::require_room(Device device, const Driver* driver) const {
  const auto require = [&](double memory_bytes, const std::string& owner) {
    if (bytes() <= memory_bytes) return;
    const auto tensor = [](const Layout& layout) { return concat(layout.dtype, ' ', layout.shape); };
    throw OutOfMemory(concat("gemm: `a` (", tensor(a), "), `b` (", tensor(b), ") and the result (", tensor(d),
                             ") need ", Bytes{bytes()}, ", but ", owner, " has ", Bytes{memory_bytes},
                             " of memory. Choose smaller sizes."));
  };
  if (driver != nullptr)
    require(static_cast<double>(driver->gpu().memory_bytes), concat(device, " (", driver->gpu().name, ')'));
  require(static_cast<double>(host_memory_bytes()), "the host");
}

GemmTensors::GemmTensors(const GemmCase& test, const GemmLayouts& layouts, Device device, Driver* driver)
    : test_(test), a_(layouts.a, device, driver), b_(layouts.b, device, driver), d_(layouts.d, device, driver) {
  if (layouts.c) c_.emplace(*layouts.c, device, test.c_form == CForm::output ? nullptr : driver);
  if (layouts.bias) bias_.emplace(*layouts.bias, device, driver);
}

void GemmTensors::fill() {
  const auto values = [&](char operand) { return Values(test_.fill, test_.seed, operand); };
  const auto c_values = test_.beta.value_or(0) != 0 ? std::optional(values('c')) : std::nullopt;
  a_.fill(values('a'));
  b_.fill(values('b'));
  d_.fill(test_.c_form == CForm::output ? c_values : std::nullopt);
  if (c_) c_->fill(c_values);
  if (bias_) bias_->fill(values('v'));
}

void GemmTensors::mirror(const GemmTensors& other) {
  a_.mirror(other.a_);
  b_.mirror(other.b_);
  d_.mirror(other.d_);
  if (c_ && other.c_) c_->mirror(*other.c_);
  if (bias_ && other.bias_) bias_->mirror(*other.bias_);
}

GemmOptions GemmTensors::options(Workspace workspace, Stream stream) const {
  GemmOptions options{.alpha = test_.alpha,
                      .beta = test_.beta,
                      .activation = test_.activation,
                      .stream = stream,
                      .workspace = workspace};
  if (c_) options.c = test_.c_form == CForm::output ? d_.view() : c_->view();
  if (bias_) options.bias = bias_->view();
  return options;
}

GemmOperands GemmTensors::host_operands() const {
  GemmOptions on_host = options();
  if (c_) on_host.c = c_->host_view();
  if (bias_) on_host.bias = bias_->host_view();
  return validate_gemm(a_.host_view(), b_.host_view(), d_.host_view(), on_host);
}

}  // namespace tilery
