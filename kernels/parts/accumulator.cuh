#pragma once

#include "parts/operands.h"
#include "ptx/math.cuh"

namespace tilery {

struct NoFactors {};

/// One warp's share of a tile, in registers: strips of 16 rows. In each strip, value 4j + 2h + e of lane l is row
/// l / 4 + 8h, column 8j + 2 (l % 4) + e. A warpgroup's four warps lie one below the other, so a warp's second strip is
/// 64 rows below its first. With `Integers`, the values are the bits of int32 sums.
template <int Strips, int Columns, bool Integers = false>
struct Accumulator {
  static constexpr bool integers = Integers;
  static constexpr float nothing = Integers ? 0.0F : -0.0F;  // Added to anything, it changes no bit.
  static constexpr int strips = Strips;
  static constexpr int columns = Columns;
  static constexpr int strip_rows = 16;
  static constexpr int strip_distance = warpgroup_warps * strip_rows;
  static constexpr int strip_values = strip_rows * Columns / warp_threads;
  static constexpr int size = Strips * strip_values;
  static constexpr int quads = size / 4;

  /// Where the values of a column begin, if it is a multiple of 8.
  TILERY_DEVICE static constexpr int index(int strip, int column) { return strip * strip_values + column / 2; }

  TILERY_DEVICE static float plus(float a, float b) {
    return Integers ? ptx::float_from_bits(ptx::bits_of(a) + ptx::bits_of(b)) : a + b;
  }

  TILERY_DEVICE void clear() {
#pragma unroll
    for (float& value : values) value = 0;
  }

  /// Exchanges neighbours, which only renames registers.
  ///
  /// An addition takes two clocks if both terms lie in even registers, or both in odd ones. Partial sums travel in
  /// aligned fours, which settles the sums' registers. If they travel crossed, each sum gets the other kind of register
  /// than the MMA's value that is added to it at every step.
  TILERY_DEVICE void cross() {
#pragma unroll
    for (int i = 0; i < size; i += 2) {
      const float first = values[i];
      values[i] = values[i + 1];
      values[i + 1] = first;
    }
  }

  /// So many values from `first` on, each times its factor. Those of four come from `factors.of(index)`.
  template <int Count, class Factors>
  TILERY_DEVICE void multiply(float (&to)[Count], int first, const Factors& factors) const {
#pragma unroll
    for (int i = 0; i < Count; i += 4) {
      const Quad four = factors.of(first + i);
#pragma unroll
      for (int j = 0; j < 4; ++j) to[i + j] = values[first + i + j] * four.values[j];
    }
  }

  template <int Count>
  TILERY_DEVICE void multiply(float (&to)[Count], int first, NoFactors /*unused*/) const {
#pragma unroll
    for (int i = 0; i < Count; ++i) to[i] = values[first + i];
  }

  /// Adds partial sums, given this lane's first.
  TILERY_DEVICE void add(const Quad* from) {
#pragma unroll
    for (int i = 0; i < quads; ++i) {
      const Quad quad = from[i * warp_threads];
#pragma unroll
      for (int j = 0; j < 4; ++j) values[4 * i + j] = plus(values[4 * i + j], quad.values[j]);
    }
  }

  float values[size];
};

}  // namespace tilery
