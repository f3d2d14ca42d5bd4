#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "reference/matrix.h"
#include "trial/values.h"

namespace tilery::reference {

inline constexpr double nan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double infinity = std::numeric_limits<double>::infinity();

/// A dense, row-major batch of matrices that owns its memory.
class HostMatrix {
 public:
  /// Full of zeros.
  HostMatrix(DType dtype, const Dims& shape)
      : dtype_(dtype), shape_(shape), bytes_(batch_count(shape) * shape[-2] * shape[-1] * size_bytes(dtype)) {}
  HostMatrix(DType dtype, const Dims& shape, const std::vector<double>& values) : HostMatrix(dtype, shape) {
    for (std::int64_t index = 0; index < size(); ++index) set(index, values.at(index));
  }
  HostMatrix(DType dtype, const Dims& shape, const Values& values) : HostMatrix(dtype, shape) {
    for (std::int64_t index = 0; index < size(); ++index) set(index, values.at(index));
  }

  [[nodiscard]] std::int64_t size() const { return std::ssize(bytes_) / size_bytes(dtype_); }
  [[nodiscard]] double at(std::int64_t index) const { return load(dtype_, &bytes_[index * size_bytes(dtype_)]); }
  void set(std::int64_t index, double value) { store(dtype_, &bytes_[index * size_bytes(dtype_)], value); }

  [[nodiscard]] std::vector<double> values() const {
    std::vector<double> values(size());
    for (std::int64_t index = 0; index < size(); ++index) values[index] = at(index);
    return values;
  }
  TensorView view() { return view(shape_, TensorView(nullptr, dtype_, shape_).strides); }
  TensorView view(const Dims& shape, const Dims& strides, std::int64_t first = 0) {
    return {static_cast<void*>(bytes_.data() + first * size_bytes(dtype_)), dtype_, shape, strides};
  }

 private:
  DType dtype_;
  Dims shape_;
  std::vector<std::byte> bytes_;
};

}  // namespace tilery::reference
