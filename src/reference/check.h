// Judges a result element by element. docs/checking.md derives the bound.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/grouped_operands.h"

namespace tilery {

struct Mismatch {
  Dims index;
  double got = 0;
  double expected = 0;  // The float64 result, rounded once to the output type.
  double tolerance = 0;
  bool is_scale = false;  // The numbers are those of a written scale, and the index is of its block's first element.
  bool is_imaginary = false;  // They are those of that part of a complex element.
};

struct CheckReport {
  static constexpr std::size_t max_mismatches = 10;

  [[nodiscard]] bool passed() const { return wrong == 0; }

  double max_error = 0;              // The largest absolute difference among the checked elements that are not NaN.
  std::int64_t checked = 0;          // Elements compared with the reference. A complex one counts as two.
  std::int64_t wrong = 0;            // Of those, and every NaN anywhere in the result.
  std::vector<Mismatch> mismatches;  // The first few, in index order.
};

enum class CheckMode : unsigned char {
  exact,    // Equal to the float64 result rounded once.
  bounded,  // Within what the arithmetic may lose.
};

/// How the result was computed, which sets the bound.
enum class Arithmetic : unsigned char {
  tensor_core,  // Truncating sums, as the types of the inputs have them, then an fp32 epilogue.
  float64,
  fast_accumulate,  // As the first, but FP8 sums that no scale interrupts may stay in the tensor core.
  tcgen05,          // All inputs are multiplied as they are, and summed as 16-bit ones are.
  sparse,           // As the first, but one input was 2:4, and its steps twice as long. The checker gets it dense.
  sparse_fast_accumulate,
};

constexpr bool accumulates_fast(Arithmetic arithmetic) {
  return arithmetic == Arithmetic::fast_accumulate || arithmetic == Arithmetic::sparse_fast_accumulate;
}

/// Whether narrow inputs may be decoded or widened, and FP8 be summed with few bits.
constexpr bool may_convert(Arithmetic arithmetic) {
  return arithmetic != Arithmetic::float64 && arithmetic != Arithmetic::tcgen05;
}

/// Whose steps the bound must allow for. Those of an older kind hold for the same instructions on a newer GPU too.
enum class TensorCores : unsigned char { hopper, ampere, turing, volta };

/// How fp32 inputs were multiplied, as in GemmChoices. Without a precision, the bound holds for each that the planner
/// may pick.
struct FloatWay {
  std::optional<Precision> precision{};
  std::optional<int> promotion_interval{};
};

namespace reference {

/// All views are in host memory: `d` holds the result to be judged and `c` the C that went into it. Inputs must be
/// finite or made of fp32, for a NaN in `d` counts as an element that was never written, unless such inputs make it.
/// Large results are compared on a sample. A quantized result is judged and reported by its values: codes times scales.
CheckReport check_gemm(const GemmOperands& operands, CheckMode mode, Arithmetic arithmetic = Arithmetic::tensor_core,
                       FloatWay way = {}, TensorCores cores = TensorCores::hopper);

/// Likewise, with the sizes clamped and a sample of every group. Rows that a masked product leaves alone must hold what
/// they do in `before`, which is like `whole.d`, or 0 if there is none.
CheckReport check_grouped(const GroupedOperands& operands, const std::optional<TensorView>& before, CheckMode mode,
                          Arithmetic arithmetic = Arithmetic::tensor_core, TensorCores cores = TensorCores::hopper,
                          FloatWay way = {});

/// Likewise, always within a bound, and on a sample of the tokens.
CheckReport check_moe(const MoeOperands& operands, Arithmetic arithmetic = Arithmetic::tensor_core,
                      TensorCores cores = TensorCores::hopper);

}  // namespace reference
}  // namespace tilery
