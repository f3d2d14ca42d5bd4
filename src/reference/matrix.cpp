#include "reference/matrix.h"

#include <functional>
#include <numeric>

namespace tilery::reference {

std::int64_t batch_count(const Dims& shape) {
  return std::accumulate(shape.begin(), shape.end() - 2, std::int64_t{1}, std::multiplies{});
}

Dims batch_index(const Dims& shape, std::int64_t batch) {
  Dims index{std::span(shape.begin(), shape.end() - 2)};
  for (int axis = index.size() - 1; axis >= 0; --axis) {
    index[axis] = batch % shape[axis];
    batch /= shape[axis];
  }
  return index;
}

Matrix matrix_at(const TensorView& view, std::int64_t batch) {
  auto* data = static_cast<std::byte*>(view.data);
  if (!view.empty()) {  // An empty view may have a null address.
    const Dims index = batch_index(view.shape, batch);
    data +=
        std::inner_product(index.begin(), index.end(), view.strides.begin(), std::int64_t{0}) * size_bytes(view.dtype);
  }
  return {data, view.dtype, view.strides[-2], view.strides[-1]};
}

}  // namespace tilery::reference
