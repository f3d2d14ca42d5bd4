// Each part of a complex product is a real one of twice the K.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "reference/epilogue.h"
#include "reference/piece.h"
#include "reference/scaled_matrix.h"

namespace tilery::reference {

/// The real part, and then the imaginary one.
template <class Value>
using Parts = std::array<Value, 2>;

struct RealProduct {
  ScaledMatrix a;
  ScaledMatrix b;
  Range k;
};

/// Each k gives two terms. The one with the real part of a comes first, unless they are `exchanged`.
RealProduct part_of_product(const GemmOperands& operands, const Piece& piece, int part, bool exchanged = false);

/// What adds up to one part of an element.
struct ComplexTerms {
  [[nodiscard]] double total() const { return own.total() + crossed.total(); }

  Terms own;      // From the same part of the sum, of c and of the bias.
  Terms crossed;  // From the other part, by the imaginary parts of alpha and beta.
};

class ComplexEpilogue {
 public:
  /// `operands` must outlive it.
  ComplexEpilogue(const GemmOperands& operands, std::int64_t batch);

  /// A real factor crosses nothing, so an infinite part does not make NaN of the other.
  [[nodiscard]] ComplexTerms terms(int part, std::int64_t row, std::int64_t column, Parts<double> sum) const;

 private:
  const GemmOperands& operands_;
  std::optional<Parts<Matrix>> c_;
  std::optional<Parts<Matrix>> bias_;
};

/// As they lie in memory, and so never conjugated.
Parts<Matrix> parts_at(const TensorView& view, std::int64_t batch);

/// The parts of a complex view, or a real one alone.
std::vector<TensorView> real_views(const TensorView& view);

/// The same of one group's result. If the groups share it, it is there even when they are none.
std::vector<Matrix> planes_of_group(TensorView result, std::int64_t group);

}  // namespace tilery::reference
