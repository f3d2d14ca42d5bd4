#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "array.h"

namespace tilery::python {

/// One call's workspace, from the allocator of an array's framework. It may be asked for without the GIL.
class WorkspaceArray {
 public:
  WorkspaceArray(const Array& like, std::string_view operation) : like_(like), operation_(operation) {}

  void* operator()(std::size_t bytes) {
    const nb::gil_scoped_acquire locked;
    const auto elements = static_cast<std::int64_t>((bytes + size_bytes(fp16) - 1) / size_bytes(fp16));
    return array_.emplace(like_.empty({elements}, fp16, {operation_, "workspace"})).view().data;
  }

 private:
  const Array& like_;
  std::string_view operation_;
  std::optional<Array> array_;
};

}  // namespace tilery::python
