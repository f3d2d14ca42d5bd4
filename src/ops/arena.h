#pragma once

#include <cstddef>
#include <cstdint>

#include "plan/gemm_layout.h"

namespace tilery {

/// Hands out a workspace in pieces that start on lines of L2. Given none, it only counts.
class Arena {
 public:
  explicit Arena(void* start = nullptr) : start_(reinterpret_cast<std::uintptr_t>(start)) {}

  template <class T = char>
  T* take(std::size_t count) {
    const auto address = round_up<std::uintptr_t>(start_ + bytes_, l2_line_bytes);
    bytes_ += with_slack(count * sizeof(T));
    return reinterpret_cast<T*>(address);
  }
  /// Enough at any alignment.
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  std::uintptr_t start_;
  std::size_t bytes_ = 0;
};

}  // namespace tilery
