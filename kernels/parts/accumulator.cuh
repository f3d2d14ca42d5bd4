#pragma once

#include "parts/operands.h"
#include "ptx/math.cuh"
#include "ptx/target.cuh"

namespace tilery {

struct NoFactors {};

/// One warp's share of a tile, in registers: strips of 16 rows. In each strip, value 4j + 2h + e of lane l is row
/// l / 4 + 8h, column 8j + 2 (l % 4) + e. A warpgroup's four warps lie one below the other, so a warp's second strip is
/// 64 rows below its first. With `Integers`, the values are the bits of int32 sums.
template <int Strips, int Columns, bool Integers = false, class Value = float>
struct Accumulator {
  using Vector = Either<sizeof(Value) == sizeof(float), Quad, Doubles>;

  static constexpr bool integers = Integers;
  static constexpr Value nothing = Integers ? 0.0F : -0.0F;  // Added to anything, it changes no bit.
  static constexpr int strips = Strips;
  static constexpr int columns = Columns;
  static constexpr int strip_rows = 16;
  static constexpr int strip_distance = warpgroup_warps * strip_rows;
  static constexpr int strip_values = strip_rows * Columns / warp_threads;
  static constexpr int size = Strips * strip_values;
  static constexpr int vector_values = sizeof(Vector) / sizeof(Value);
  static constexpr int quads = size / vector_values;

  /// Where the values of a column begin, if it is a multiple of 8.
  TILERY_DEVICE static constexpr int index(int strip, int column) { return strip * strip_values + column / 2; }

  TILERY_DEVICE static Value plus(Value a, Value b) {
    if constexpr (Integers) return ptx::float_from_bits(ptx::bits_of(a) + ptx::bits_of(b));
    return a + b;
  }

  TILERY_DEVICE void clear() {
#pragma unroll
    for (Value& value : values) value = 0;
  }

  /// Exchanges neighbours, which only renames registers.
  ///
  /// An addition takes two clocks if both terms lie in even registers, or both in odd ones. Partial sums travel in
  /// aligned fours, which settles the sums' registers. If they travel crossed, each sum gets the other kind of register
  /// than the MMA's value that is added to it at every step.
  TILERY_DEVICE void cross() {
#pragma unroll
    for (int i = 0; i < size; i += 2) {
      const Value first = values[i];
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
    if constexpr ((vector_values == 2 || !ptx::from_hopper) && quads > 16) {
      // Without a loop in its way, ptxas loads all of them before it adds any, and spills.
      TILERY_ROLLED
      for (int half = 0; half < 2; ++half) half == 0 ? add<0, quads / 2>(from) : add<quads / 2, quads>(from);
    } else {
      add<0, quads>(from);
    }
  }

  template <int Begin, int End>
  TILERY_DEVICE void add(const Quad* from) {
#pragma unroll
    for (int i = Begin; i < End; ++i) {
      const Vector vector = reinterpret_cast<const Vector*>(from)[i * warp_threads];
#pragma unroll
      for (int j = 0; j < vector_values; ++j)
        values[vector_values * i + j] = plus(values[vector_values * i + j], vector.values[j]);
    }
  }

  [[nodiscard]] TILERY_DEVICE Vector vector(int index) const {
    const Value* const first = values + vector_values * index;
    if constexpr (vector_values == 2) {
      return {first[0], first[1]};
    } else {
      return {first[0], first[1], first[2], first[3]};
    }
  }

  Value values[size];
};

/// The sums that a result of that type is made of.
template <int Strips, int Columns, DType Output>
using SumsFor = Accumulator<Strips, Columns, Output == DType::int32, Either<Output == fp64, double, float>>;

}  // namespace tilery
