#include "tilery/tensor.h"

#include <algorithm>
#include <utility>

#include "core/text.h"

namespace tilery {
namespace {

void require_rank(std::size_t rank) {
  if (rank > max_rank) {
    refuse("a tensor has ", rank, " axes, but at most ", max_rank, " are supported. Merge some of its batch axes.");
  }
}

Dims dense_strides(const Dims& shape) {
  Dims strides = shape;
  std::uint64_t stride = 1;  // Unsigned, so that an absurd shape wraps here and is refused by the operation.
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = static_cast<std::int64_t>(stride);
    stride *= static_cast<std::uint64_t>(std::max<std::int64_t>(shape[axis], 1));
  }
  return strides;
}

}  // namespace

Dims::Dims(std::span<const std::int64_t> values) : size_(static_cast<int>(values.size())) {
  require_rank(values.size());
  std::ranges::copy(values, values_.begin());
}

void Dims::push_back(std::int64_t value) {
  require_rank(size_ + 1);
  values_[size_++] = value;
}

TensorView::TensorView(DataPointer data, DType dtype, const Dims& shape, Device device)
    : TensorView(data, dtype, shape, dense_strides(shape), device) {}

TensorView::TensorView(DataPointer data, DType dtype, const Dims& shape, const Dims& strides, Device device)
    : data(data.address), dtype(dtype), shape(shape), strides(strides), device(device), writable(data.writable) {}

TensorView TensorView::transposed() const {
  if (rank() < 2 || strides.size() < 2) refuse("transposed: the tensor (", *this, ") needs at least two axes.");
  TensorView result = *this;
  std::swap(result.shape[-1], result.shape[-2]);
  std::swap(result.strides[-1], result.strides[-2]);
  return result;
}

}  // namespace tilery
