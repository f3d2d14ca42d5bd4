#include "reference/merge_attention.h"

#include <algorithm>
#include <cmath>

#include "core/parallel.h"
#include "reference/attention_scores.h"

namespace tilery::reference {
namespace {

/// Each element is read before its place is written, so the result may be one of the parts.
void merge_row(const MergeOperands& operands, std::int64_t batch, std::int64_t head, std::int64_t token) {
  const auto lse = [&](int part) { return matrix_at(operands.lse[part], batch); };
  const auto out = [&](int part) { return head_of(operands.out[part], batch, head); };
  const std::array logs{lse(0).at(head, token), lse(1).at(head, token)};
  const double top = std::max(logs[0], logs[1]);
  const auto is_ignored = [&](double log) { return log == hidden_score || (log < top && std::isinf(top)); };
  std::array<double, 2> weights{};
  for (const int part : {0, 1}) {
    if (!is_ignored(logs[part])) weights[part] = logs[part] == top ? 1 : std::exp(logs[part] - top);
  }
  const double total = weights[0] + weights[1];

  const std::array outs{out(0), out(1), out(2)};
  for (std::int64_t dim = 0; dim < operands.out[2].shape[3]; ++dim) {
    double merged = 0;
    for (const int part : {0, 1}) {
      if (!is_ignored(logs[part])) merged += weights[part] / total * outs[part].at(token, dim);
    }
    outs[2].set(token, dim, merged);
  }
  lse(2).set(head, token, top + std::log(total));
}

}  // namespace

void merge_attention(const MergeOperands& operands) {
  constexpr double work_per_element = 16;
  const Dims& shape = operands.out[2].shape;
  const std::int64_t rows = shape[0] * shape[1] * shape[2];
  parallel_for(rows, work_per_element * static_cast<double>(rows * shape[3]), [&](std::int64_t row) {
    merge_row(operands, row / shape[2] / shape[1], row % shape[2], row / shape[2] % shape[1]);
  });
}

}  // namespace tilery::reference
