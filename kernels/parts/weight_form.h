// How a narrow input is laid out for the kernel that decodes it. The layout lives only in memory, and may change.
#pragma once

#include "base.h"

namespace tilery {

/// Scales that every row of every record would repeat, at a cost of 3% or more.
enum class SharedScales : unsigned char {
  none,
  along_k,      // Only the last record of its rows has scales and zeros.
  across_rows,  // A record has one vector of scales, all alike.
};

/// The matrix is cut into records of 64 rows by 128 of K, so that one copy brings all that a warpgroup needs of a step.
///
///     codes    [half of K][vector][thread]              16 bytes, in the order of the thread's MMA fragments
///     scales   [half of K][pair of rows][block][row]    one half serves both if there is one block
///     zeros    likewise                                 a byte each
///
/// A thread holds a pair of rows, 8 apart, and four threads share it. A last record whose second half of K would be
/// empty is stored without those codes.
struct WeightForm {
  static constexpr int rows = 64;
  static constexpr int step_k = 128;
  static constexpr int mma_k = 16;
  static constexpr int row_pairs = rows / 2;
  static constexpr int vector_bytes = 16;

  DType element = bf16;  // int4, e2m1, int8, e4m3 or e5m2; bf16 if nothing is decoded. Integers are stored unsigned.
  DType scale = fp32;
  int blocks = 0;  // In a step: 1, 2, 4 or 8, or none if there are no scales. A longer block is repeated.
  bool zeros = false;
  SharedScales shared = SharedScales::none;

  [[nodiscard]] TILERY_HOST_DEVICE constexpr bool present() const { return element != bf16; }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int code_bits() const {
    return element == DType::int4 || element == DType::e2m1 ? 4 : 8;
  }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int vectors_per_half() const { return code_bits() / 4; }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int blocks_per_half() const { return larger(blocks / 2, 1); }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int scales_offset_bytes() const { return rows * step_k * code_bits() / 8; }
  /// What a stored record lacks, if so much of K is left where it begins. Its first half is then loaded twice, and
  /// meets zeros the second time. That would make NaN of e5m2's infinity.
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int omitted_bytes(int left_k) const {
    return left_k <= step_k / 2 && element != DType::e5m2 ? scales_offset_bytes() / 2 : 0;
  }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int scale_count() const {
    return shared == SharedScales::across_rows ? vector_bytes / size_bytes(scale) : rows * blocks;
  }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int zeros_offset_bytes() const {
    return scales_offset_bytes() + scale_count() * size_bytes(scale);
  }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int record_bytes() const {
    return zeros_offset_bytes() + (zeros ? scale_count() : 0);
  }
  /// From one record to the next along K.
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int stride_bytes() const {
    return shared == SharedScales::along_k ? scales_offset_bytes() : record_bytes();
  }

  [[nodiscard]] TILERY_HOST_DEVICE constexpr bool decodes_to_fp8() const {
    return element == DType::int4 && blocks == 1 && scale <= fp32;
  }

  /// Whether codes meet their scales as pairs of the MMA's type, and not in fp32. That is exact before the one
  /// rounding, except that fp16 scales are first rounded to bf16.
  [[nodiscard]] TILERY_HOST_DEVICE constexpr bool scales_in_pairs(DType mma) const {
    if (mma == fp16) return blocks == 0 || scale == fp16 || scale == DType::e4m3;
    return code_bits() == 4 && scale != fp32;
  }

  /// As they lie in their words, 4-bit codes are already tiny numbers. If the scales have a short range, they can
  /// make up for most of that. The values then stay too small by 2 to this power, until the sums are finished.
  /// Their codes are 2^-133 and 2^-126 of the values, and bf16 has room for 2^111 times an fp16 scale, and 2^119 times
  /// an e4m3 one. In fp16, e2m1's are 2^-14, and there is room for 2^7.
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int deferred_bits(DType mma) const {
    if (element == DType::e2m1 && scale == DType::e4m3) return 7;
    return element == DType::int4 && scale == fp16 && mma == bf16 ? 22 : 0;
  }

  /// Whether scales of 1 or less, as those of weights up to 6 are, make up for all of that, and save a multiplication.
  [[nodiscard]] TILERY_HOST_DEVICE constexpr bool favours_small_scales(DType mma) const {
    return element == DType::e2m1 && scale == DType::ue8m0 && mma == bf16;
  }

  bool operator==(const WeightForm&) const = default;
};

}  // namespace tilery
