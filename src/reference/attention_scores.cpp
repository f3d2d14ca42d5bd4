#include "reference/attention_scores.h"

#include <algorithm>
#include <cmath>

namespace tilery::reference {
namespace {

std::vector<std::int64_t> boundaries(const TensorView& cu_seqlens, std::int64_t tokens) {
  std::vector<std::int64_t> result(cu_seqlens.shape[0]);
  std::int64_t highest = 0;
  for (std::int64_t at = 0; at < std::ssize(result); ++at)
    result[at] = highest = std::clamp(static_cast<std::int64_t>(element_at(cu_seqlens, at)), highest, tokens);
  return result;
}

std::int64_t position_of(const AttentionOperands& operands, const Sequence& sequence, std::int64_t query) {
  return operands.top_left ? query : query + sequence.keys - sequence.queries;
}

}  // namespace

std::vector<Sequence> sequences_of(const AttentionOperands& operands) {
  const std::int64_t queries = operands.q.shape[1];
  const std::int64_t keys = operands.k.shape[1];
  std::vector<Sequence> all;
  if (operands.out.empty()) return all;
  if (!operands.cu_seqlens_q) {
    for (std::int64_t batch = 0; batch < operands.q.shape[0]; ++batch)
      all.push_back({batch, batch, 0, queries, 0, keys});
    return all;
  }
  const std::vector<std::int64_t> of_q = boundaries(*operands.cu_seqlens_q, queries);
  const std::vector<std::int64_t> of_k = boundaries(*operands.cu_seqlens_k, keys);
  all.push_back({.queries = of_q.front()});
  for (std::int64_t at = 0; at < operands.sequences(); ++at)
    all.push_back({at, 0, of_q[at], of_q[at + 1] - of_q[at], of_k[at], of_k[at + 1] - of_k[at]});
  all.push_back({.first_query = of_q.back(), .queries = queries - of_q.back()});
  std::erase_if(all, [](const Sequence& sequence) { return sequence.queries == 0; });
  return all;
}

KeyRange keys_seen(const AttentionOperands& operands, const Sequence& sequence, std::int64_t first_query,
                   std::int64_t last_query) {
  const auto first =
      std::clamp<std::int64_t>(position_of(operands, sequence, first_query) - operands.left, 0, sequence.keys);
  return {first, std::clamp(position_of(operands, sequence, last_query) + operands.right + 1, first, sequence.keys)};
}

Matrix head_of(const TensorView& view, std::int64_t batch, std::int64_t head) {
  TensorView by_heads = view;
  std::swap(by_heads.shape[1], by_heads.shape[2]);
  std::swap(by_heads.strides[1], by_heads.strides[2]);
  return matrix_at(by_heads, batch * view.shape[2] + head);
}

double sink_of(const AttentionOperands& operands, std::int64_t head) {
  return operands.sinks ? element_at(*operands.sinks, head) : hidden_score;
}

QueryRows::QueryRows(const AttentionOperands& operands, const Sequence& sequence, std::int64_t head,
                     std::span<const std::int64_t> queries)
    : operands_(operands),
      sequence_(sequence),
      queries_(queries),
      keys_(keys_seen(operands, sequence, queries.front(), queries.back())),
      q_(operands.q.shape[3]) {
  if (sequence.keys == 0) return;
  const std::int64_t heads = operands.q.shape[2];
  const std::int64_t kv_head = head / (heads / operands.k.shape[2]);
  k_ = head_of(operands.k, sequence.batch, kv_head);
  v_ = head_of(operands.v, sequence.batch, kv_head);
  if (operands.mask) mask_ = matrix_at(*operands.mask, sequence.batch * heads + head);
  if (operands.alibi_slopes) slope_ = matrix_at(*operands.alibi_slopes, 0).at(sequence.number, head);

  const Matrix q = head_of(operands.q, sequence.batch, head);
  for (std::int64_t row = 0; row < size(); ++row) {
    double squares = 0;
    for (std::int64_t dim = 0; dim < std::ssize(q_); ++dim) {
      q_[dim][row] = q.at(sequence.first_query + queries[row], dim);
      squares += q_[dim][row] * q_[dim][row];
    }
    q_lengths_[row] = std::sqrt(squares);
  }
}

std::array<Score, QueryRows::most> QueryRows::scores(std::int64_t key) const {
  std::array<double, most> sums{};
  double squares = 0;
  for (std::int64_t dim = 0; dim < std::ssize(q_); ++dim) {
    const double element = k_.at(sequence_.first_key + key, dim);
    squares += element * element;
    for (std::int64_t row = 0; row < most; ++row) sums[row] += q_[dim][row] * element;
  }

  const double scale = operands_.scale;
  const double softcap = operands_.softcap;
  const double reach_per_length = std::abs(scale) * std::sqrt(squares);
  std::array<Score, most> result;
  for (std::int64_t row = 0; row < size(); ++row) {
    const std::int64_t ahead = key - position_of(operands_, sequence_, queries_[row]);
    if (ahead < -operands_.left || ahead > operands_.right) continue;
    double added = operands_.mask ? mask_.at(queries_[row], key) : 0;
    if (mask_.dtype == DType::boolean) added = added != 0 ? 0 : hidden_score;
    if (added == hidden_score) continue;  // Even if the product is NaN.
    const double product = softcap != 0 ? softcap * std::tanh(scale * sums[row] / softcap) : scale * sums[row];
    const double penalty = slope_ * static_cast<double>(std::abs(ahead));
    result[row] = {product - penalty + added, product, reach_per_length * q_lengths_[row],
                   std::abs(penalty) + std::abs(added)};
  }
  return result;
}

void QueryRows::read_value(std::int64_t key, std::span<double> value) const {
  for (std::int64_t dim = 0; dim < std::ssize(value); ++dim) value[dim] = v_.at(sequence_.first_key + key, dim);
}

}  // namespace tilery::reference
