#pragma once

#include "tilery/schedule/integers.h"

namespace tilery {

struct Division {
  u32 quotient;
  u32 remainder;
};

/// Divides by a fixed number with a multiplication and a shift. Exact for dividends and divisors below 2^31.
class Divider {
 public:
  Divider() = default;
  TILERY_HOST_DEVICE explicit Divider(u32 divisor) : divisor_(divisor) {
    while (u64{1} << (shift_ - 31) < divisor) ++shift_;
    multiplier_ = static_cast<u32>(ceil_div(u64{1} << shift_, u64{divisor}));
  }

  [[nodiscard]] TILERY_HOST_DEVICE u32 divisor() const { return divisor_; }

  [[nodiscard]] TILERY_HOST_DEVICE Division divide(u32 dividend) const {
    const auto quotient = static_cast<u32>(u64{dividend} * multiplier_ >> shift_);
    return {.quotient = quotient, .remainder = dividend - quotient * divisor_};
  }

 private:
  u32 divisor_ = 1;
  u32 multiplier_ = 1U << 31;
  u32 shift_ = 31;
};

}  // namespace tilery
