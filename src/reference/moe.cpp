#include "reference/moe.h"

#include <algorithm>
#include <tuple>
#include <vector>

#include "reference/gemm.h"
#include "reference/matrix.h"

namespace tilery::reference {
namespace {

VisitRows multiply(GemmOperands product, const VisitRows& a, std::span<const Visit> visits) {
  VisitRows d(product.d, std::ssize(visits));
  product.a = a.view();
  product.d = d.view();
  gemm(product, expert_pieces(product, visits));
  return d;
}

}  // namespace

std::vector<Visit> visits_of(const MoeOperands& operands, std::span<const std::int64_t> tokens) {
  const Matrix ids = matrix_at(operands.expert_ids, 0);
  std::vector<Visit> visits;
  for (const std::int64_t token : tokens) {
    for (std::int64_t choice = 0; choice < operands.expert_ids.shape[1]; ++choice) {
      const double id = ids.at(token, choice);
      if (id >= 0 && id < static_cast<double>(operands.up.b.shape[0]))
        visits.push_back({static_cast<std::int64_t>(id), token, choice});
    }
  }
  std::ranges::sort(visits, {}, [](const Visit& of) { return std::tuple(of.expert, of.token, of.choice); });
  return visits;
}

std::vector<Piece> expert_pieces(const GemmOperands& product, std::span<const Visit> visits) {
  std::vector<Piece> pieces;
  for (std::int64_t row = 0; row < std::ssize(visits); ++row) {
    if (pieces.empty() || pieces.back().batch != visits[row].expert)
      pieces.emplace_back(whole_piece(product, visits[row].expert)).rows.begin = row;
    pieces.back().rows.end = row + 1;
  }
  return pieces;
}

void moe(const MoeOperands& operands) {
  const std::int64_t tokens = operands.down.d.shape[-2];
  const std::int64_t hidden = operands.down.d.shape[-1];
  const std::int64_t top_k = operands.expert_ids.shape[1];
  if (tokens == 0 || hidden == 0) return;
  const std::vector<Visit> visits = visits_of(operands, consecutive(0, tokens));

  const VisitRows gathered(operands.up.a, std::ssize(visits));
  const Matrix x = matrix_at(operands.up.a, 0);
  const Matrix copies = matrix_at(gathered.view(), 0);
  std::vector<std::int64_t> rows(tokens * top_k, -1);
  for (std::int64_t row = 0; row < std::ssize(visits); ++row) {
    rows[visits[row].token * top_k + visits[row].choice] = row;
    for (std::int64_t column = 0; column < hidden; ++column) copies.set(row, column, x.at(visits[row].token, column));
  }

  const VisitRows outputs = multiply(operands.down, multiply(operands.up, gathered, visits), visits);
  const Matrix y = matrix_at(outputs.view(), 0);
  const Matrix weights = matrix_at(operands.expert_weights, 0);
  const Matrix out = matrix_at(operands.down.d, 0);
  for (std::int64_t token = 0; token < tokens; ++token) {
    for (std::int64_t column = 0; column < hidden; ++column) {
      double sum = 0;
      for (std::int64_t choice = 0; choice < top_k; ++choice) {
        if (const std::int64_t row = rows[token * top_k + choice]; row >= 0)
          sum += weights.at(token, choice) * y.at(row, column);
      }
      out.set(token, column, sum);
    }
  }
}

}  // namespace tilery::reference
