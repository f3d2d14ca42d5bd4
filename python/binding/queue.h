// Where the work of one call goes: the current stream of its first array's framework.
#pragma once

#include <cstddef>
#include <optional>

#include "array.h"
#include "runtime/driver.h"

namespace tilery::python {

class Queue {
 public:
  explicit Queue(const Array& first)
      : first_(first),
        on_gpu_(first.view().device.kind == Device::Kind::cuda),
        stream_(on_gpu_ ? first.current_stream() : std::nullopt) {}

  [[nodiscard]] Stream stream() const { return stream_.value_or(nullptr); }

  /// Frameworks do not see each other's streams, so the host waits for an array that another one made.
  void admit(const Array& array) {
    if (!on_gpu_ || array.same_framework(first_) || array.view().device != first_.view().device) return;
    array.drain();
    mixed_ = true;
  }

  void admit(const std::optional<Array>& array) {
    if (array) admit(*array);
  }

  /// Runs `work`, which writes `result`, without the GIL. A call on outlines ends here.
  void run(const TensorView& result, const auto& work) const {
    if (!first_.has_memory()) return;
    {
      const nb::gil_scoped_release unlocked;
      work();
      std::byte first{};
      if (on_gpu_ && !stream_ && !result.empty())
        driver_for(result.device)->copy(&first, result.data, 1);  // A copy waits for the default stream.
    }
    if (mixed_) first_.drain();  // The other framework would read or reuse its memory without regard to our stream.
  }

 private:
  const Array& first_;
  bool on_gpu_;
  std::optional<Stream> stream_;
  bool mixed_ = false;
};

}  // namespace tilery::python
