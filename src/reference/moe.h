#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "core/grouped_operands.h"
#include "reference/piece.h"

namespace tilery::reference {

/// The definition of a layer of experts: two grouped products, then a weighted sum in float64. All views are in host
/// memory. An id that is no expert is skipped.
void moe(const MoeOperands& operands);

/// One of a token's experts.
struct Visit {
  std::int64_t expert;
  std::int64_t token;
  std::int64_t choice;
};

/// In the order of the experts.
std::vector<Visit> visits_of(const MoeOperands& operands, std::span<const std::int64_t> tokens);

/// One for each expert that is visited, where the product has a row for each visit.
std::vector<Piece> expert_pieces(const GemmOperands& product, std::span<const Visit> visits);

/// A matrix like those of `like`, with a row for each visit. All experts share it.
class VisitRows {
 public:
  VisitRows(const TensorView& like, std::int64_t rows)
      : memory_(rows * like.shape[-1] * size_bytes(like.dtype)),
        view_(memory_.data(), like.dtype, {like.shape[0], rows, like.shape[-1]}, {0, like.shape[-1], 1}) {}

  [[nodiscard]] const TensorView& view() const { return view_; }

 private:
  std::vector<std::byte> memory_;
  TensorView view_;
};

}  // namespace tilery::reference
