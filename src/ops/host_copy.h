#pragma once

#include <cstddef>
#include <vector>

#include "core/extent.h"
#include "runtime/driver.h"

namespace tilery {

/// A valid view where the host can read it, once the stream's work is done. With no driver, that is the view itself.
class HostCopy {
 public:
  HostCopy(const TensorView& view, Driver* driver, Stream stream) : view_(view) {
    if (driver == nullptr || view.empty()) return;
    const ByteRange range = byte_range(view);
    bytes_.resize(range.end - range.begin);
    driver->synchronize(stream);
    driver->copy(bytes_.data(), reinterpret_cast<const void*>(range.begin), bytes_.size());
    view_.data = bytes_.data() + (reinterpret_cast<std::intptr_t>(view.data) - range.begin);
    view_.device = Device::cpu();
  }
  HostCopy(const HostCopy&) = delete;
  HostCopy& operator=(const HostCopy&) = delete;

  [[nodiscard]] const TensorView& view() const { return view_; }

 private:
  std::vector<std::byte> bytes_;
  TensorView view_;
};

}  // namespace tilery
