// What the Python binding, the trials and the CPU's GEMM need beyond the public API.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "tilery/prepare.h"

namespace tilery {

/// What `prepare` would return, but for its storage.
Prepared describe_prepared(const Quantized& weight);

/// Whether they differ only in their storage.
bool same_kind(const Prepared& first, const Prepared& second);
/// All that `same_kind` compares, for a message.
std::string kind_of(const Prepared& weight);

/// A prepared weight in host memory, turned back.
class UnpreparedCopy {
 public:
  explicit UnpreparedCopy(const Prepared& weight);

  [[nodiscard]] const Quantized& matrices() const { return matrices_; }

 private:
  TensorView allocate(DType type, const Dims& shape);

  std::vector<std::vector<std::byte>> buffers_;
  Quantized matrices_;
};

}  // namespace tilery
