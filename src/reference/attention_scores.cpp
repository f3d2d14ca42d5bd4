#include "reference/attention_scores.h"

#include <algorithm>
#include <cmath>

#include "reference/attention_tokens.h"

namespace tilery::reference {

QueryRows::QueryRows(const AttentionOperands& operands, const Sequence& sequence, std::span<const QueryRow> rows)
    : operands_(operands),
      sequence_(sequence),
      rows_(rows),
      keys_(keys_seen(operands, sequence, rows.front().query, rows.back().query)),
      kv_head_(rows.front().head / (operands.q.shape[2] / operands.k.shape[2])),
      q_(operands.q.shape[3]),
      line_(q_.size()) {
  if (sequence.keys == 0) return;
  const std::int64_t heads = operands.q.shape[2];
  const double k_scale = scale_of(operands.k_scale, sequence, kv_head_, operands.k.shape[2]);
  v_scale_ = scale_of(operands.v_scale, sequence, kv_head_, operands.k.shape[2]);
  for (std::int64_t row = 0; row < size(); ++row) {
    const std::int64_t head = rows[row].head;
    RowTerms& terms = terms_[row];
    terms.factor = operands.scale * k_scale * scale_of(operands.q_scale, sequence, head, heads);
    terms.out_scale = scale_of(operands.out_scale, sequence, head, heads);
    if (operands.mask) terms.mask = matrix_at(*operands.mask, sequence.batch * heads + head);
    if (operands.alibi_slopes) terms.slope = matrix_at(*operands.alibi_slopes, 0).at(sequence.number, head);
    load_query(row);
  }
}

void QueryRows::load_query(std::int64_t row) {
  const auto [query, head] = rows_[row];
  const Matrix q = head_of(operands_.q, sequence_.batch, head);
  for (std::int64_t dim = 0; dim < std::ssize(q_); ++dim) line_[dim] = q.at(sequence_.first_query + query, dim);
  if (const std::optional<RotaryOperand>& rotary = operands_.rotary) {
    rotate(*rotary, sequence_.cached + (rotary->queries_advance ? query : 0), q.dtype, line_);
    for (double& element : line_) element = rounded(q.dtype, element);
  }
  double squares = 0;
  for (std::int64_t dim = 0; dim < std::ssize(q_); ++dim) {
    q_[dim][row] = line_[dim];
    squares += line_[dim] * line_[dim];
  }
  terms_[row].q_length = std::sqrt(squares);
}

void QueryRows::read(const TensorView& cache, std::int64_t key, std::span<double> codes) const {
  const std::optional<Slot> slot = slot_of(operands_, sequence_, key);
  if (!slot) {
    std::ranges::fill(codes, 0);
    return;
  }
  const Matrix tokens = head_of(cache, slot->page, kv_head_);
  for (std::int64_t dim = 0; dim < std::ssize(codes); ++dim) codes[dim] = tokens.at(slot->token, dim);
}

std::array<Score, QueryRows::most> QueryRows::scores(std::int64_t key) const {
  read_key(key, line_);
  std::array<double, most> sums{};
  double squares = 0;
  for (std::int64_t dim = 0; dim < std::ssize(q_); ++dim) {
    const double element = line_[dim];
    squares += element * element;
    for (std::int64_t row = 0; row < most; ++row) sums[row] += q_[dim][row] * element;
  }

  const double softcap = operands_.softcap;
  const double k_length = std::sqrt(squares);
  std::array<Score, most> result;
  for (std::int64_t row = 0; row < size(); ++row) {
    const RowTerms& terms = terms_[row];
    const std::int64_t ahead = key - position_of(operands_, sequence_, rows_[row].query);
    if (ahead < -operands_.left || ahead > operands_.right) continue;
    double added = operands_.mask ? terms.mask.at(rows_[row].query, key) : 0;
    if (terms.mask.dtype == DType::boolean) added = added != 0 ? 0 : hidden_score;
    if (added == hidden_score) continue;  // Even if the product is NaN.
    const double scaled = terms.factor * sums[row];
    const double product = softcap != 0 ? softcap * std::tanh(scaled / softcap) : scaled;
    const double penalty = terms.slope * static_cast<double>(std::abs(ahead));
    result[row] = {product - penalty + added, product, std::abs(terms.factor) * k_length * terms.q_length,
                   std::abs(penalty) + std::abs(added)};
  }
  return result;
}

double QueryRows::sink(std::int64_t row) const {
  return operands_.sinks ? element_at(*operands_.sinks, rows_[row].head) : hidden_score;
}

double QueryRows::result_of(std::int64_t row, double mean) const {
  return unscaled(mean * v_scale_, terms_[row].out_scale);
}

}  // namespace tilery::reference
