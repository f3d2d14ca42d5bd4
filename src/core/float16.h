// bf16 and fp16 on the host.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace tilery {

/// A 16-bit float with IEEE's subnormals, infinities and NaNs.
template <int FractionBits>
class Float16 {
 public:
  static double decode(std::uint16_t code) {
    const int field = (code & infinity) >> FractionBits;
    const int fraction = code & (implicit_one - 1);
    double magnitude = (field == 0 ? fraction : fraction + implicit_one) *
                       power_of_two(std::max(field - bias, min_exponent) - FractionBits);
    if ((code & infinity) == infinity) magnitude = fraction == 0 ? Limits::infinity() : Limits::quiet_NaN();
    return std::bit_cast<double>(bits(magnitude) | static_cast<std::uint64_t>(code & sign) << sign_shift);
  }

  /// Rounds once, to nearest even. Going through fp32 would round twice.
  static std::uint16_t encode(double value) {
    if (std::isnan(value)) return infinity | implicit_one / 2;
    const double magnitude = std::min(std::abs(value), power_of_two(bias + 1));
    const int exponent =
        std::max(static_cast<int>(bits(magnitude) >> double_fraction_bits) - double_bias, min_exponent);
    // The last place of `anchor` is that of the result, so the addition rounds and leaves a count of last places.
    // A count that overflows the fraction carries into the exponent, up to infinity.
    const double anchor = power_of_two(exponent - FractionBits + double_fraction_bits);
    const auto last_places = static_cast<int>(bits(anchor + magnitude) - bits(anchor));
    const int code = ((exponent - min_exponent) << FractionBits) + last_places;
    return static_cast<std::uint16_t>(code | (bits(value) >> sign_shift & sign));
  }

 private:
  using Limits = std::numeric_limits<double>;

  static constexpr int double_fraction_bits = 52;
  static constexpr int double_bias = 1023;
  static constexpr int sign_shift = 48;
  static constexpr int sign = 0x8000;
  static constexpr int implicit_one = 1 << FractionBits;
  static constexpr int infinity = sign - implicit_one;
  static constexpr int bias = (1 << (14 - FractionBits)) - 1;
  static constexpr int min_exponent = 1 - bias;

  static std::uint64_t bits(double value) { return std::bit_cast<std::uint64_t>(value); }
  static double power_of_two(int exponent) {
    return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + double_bias) << double_fraction_bits);
  }
};

using Bf16 = Float16<7>;
using Fp16 = Float16<10>;

}  // namespace tilery
