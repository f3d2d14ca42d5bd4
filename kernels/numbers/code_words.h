// Narrow codes, arranged in words so that few instructions make pairs of bf16 or fp16 of them.
#pragma once

#include "numbers/codes.h"

namespace tilery {

TILERY_HOST_DEVICE constexpr u32 in_both_halves(u32 bits) { return bits * 0x10001; }

/// To the right, if `places` is negative.
TILERY_HOST_DEVICE constexpr u32 rotate_left(u32 word, int places) {
  return word << (places & 31) | word >> (-places & 31);
}

/// Where an e2m1 code goes in each half of a word: to bf16's sign, the lowest two bits of its exponent and the highest
/// of its fraction. That gives the code's value, subnormal or not, times a power of two. Each pair of a word is one
/// rotation away from there, except the `top` bits of the last, which fill the gap that remains.
struct E2m1Bits {
  static constexpr u32 sign = 0x80008000;
  static constexpr u32 magnitude = 0x01c001c0;
  static constexpr u32 top = 0x01000100;
  static constexpr int top_turn = -6;

  /// The rotation to the left that brings pair number `i` there, and the bits that it brings.
  TILERY_HOST_DEVICE static constexpr int turn(int i) { return i == 0 ? 0 : i == 1 ? 6 : i == 2 ? -4 : 2; }
  TILERY_HOST_DEVICE static constexpr u32 turning(int i) { return (sign | magnitude) & ~(i == 3 ? top : 0); }
};

/// The bits that pair number `i` takes in its word. `codes` has one in the low bits of each half.
TILERY_HOST_DEVICE constexpr u32 pair_in_word(DType element, u32 codes, int i) {
  using Bits = E2m1Bits;
  if (element == DType::int4) return codes << 4 * i;
  if (element != DType::e2m1) return ((codes | codes >> 8) & 0xffff) << 16 * i;
  const u32 placed = (codes << 12 & Bits::sign) | (codes << 6 & Bits::magnitude);
  return rotate_left(placed & Bits::turning(i), -Bits::turn(i)) | (placed & ~Bits::turning(i)) << -Bits::top_turn;
}

/// The inverse.
TILERY_HOST_DEVICE constexpr u32 pair_from_word(DType element, u32 word, int i) {
  using Bits = E2m1Bits;
  if (element == DType::int4) return word >> 4 * i & in_both_halves(0xf);
  if (element != DType::e2m1) return (word >> 16 * i & 0xff) | (word >> 16 * i & 0xff00) << 8;
  const u32 placed =
      (rotate_left(word, Bits::turn(i)) & Bits::turning(i)) | (word >> -Bits::top_turn & ~Bits::turning(i));
  return (placed & Bits::sign) >> 12 | (placed & Bits::magnitude) >> 6;
}

/// Records hold integers unsigned, and the 6-bit types as e4m3, which has all their values.
TILERY_HOST_DEVICE constexpr DType stored_element(DType given) {
  return given == DType::uint8 ? DType::int8 : given == DType::e2m3 || given == DType::e3m2 ? DType::e4m3 : given;
}

TILERY_HOST_DEVICE u32 stored_code(DType given, u32 code) {
  if (given == DType::e2m3 || given == DType::e3m2)
    return numbers::encode(DType::e4m3, numbers::decode(given, code & 0x3f));
  return given == DType::int8 ? code ^ 0x80 : given == DType::int4 ? code & 0xf : code;
}

TILERY_HOST_DEVICE u32 given_code(DType given, u32 stored) {
  if (given == DType::e2m3 || given == DType::e3m2) return numbers::encode(given, numbers::decode(DType::e4m3, stored));
  return given == DType::int8 ? stored ^ 0x80 : stored;
}

}  // namespace tilery
