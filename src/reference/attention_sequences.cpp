#include "reference/attention_sequences.h"

#include <algorithm>

namespace tilery::reference {
namespace {

std::vector<std::int64_t> boundaries(const std::optional<TensorView>& cu_seqlens, std::int64_t tokens) {
  std::vector<std::int64_t> result(cu_seqlens ? cu_seqlens->shape[0] : 0);
  std::int64_t highest = 0;
  for (std::int64_t at = 0; at < std::ssize(result); ++at)
    result[at] = highest = std::clamp(static_cast<std::int64_t>(element_at(*cu_seqlens, at)), highest, tokens);
  return result;
}

}  // namespace

std::vector<Sequence> numbered_sequences(const AttentionOperands& operands) {
  if (operands.out.empty() && !operands.appends()) return {};
  const std::int64_t queries = operands.q.shape[1];
  const std::int64_t new_tokens = operands.new_k ? operands.new_k->shape[1] : 0;
  const auto of_q = boundaries(operands.cu_seqlens_q, queries);
  const auto of_k = boundaries(operands.cu_seqlens_k, operands.page_table ? max_attention_tokens : operands.k.shape[1]);
  const auto of_new = boundaries(operands.cu_seqlens_new, new_tokens);

  std::vector<Sequence> all(operands.sequences());
  for (std::int64_t at = 0; at < std::ssize(all); ++at) {
    Sequence& own = all[at];
    own = {.number = at, .batch = at, .queries = queries, .room = operands.capacity(), .new_tokens = new_tokens};
    if (!of_q.empty()) own.batch = 0, own.first_query = of_q[at], own.queries = of_q[at + 1] - of_q[at];
    if (!of_new.empty()) own.first_new = of_new[at], own.new_tokens = of_new[at + 1] - of_new[at];
    if (!of_k.empty()) own.room = std::min(own.room, of_k[at + 1] - of_k[at]);
    if (operands.has_packed_keys()) own.first_key = of_k[at];
    const std::int64_t length =
        operands.cache_seqlens ? static_cast<std::int64_t>(element_at(*operands.cache_seqlens, at)) : operands.cached;
    own.cached = std::clamp<std::int64_t>(length, 0, own.room);
    own.keys = std::min(own.cached + own.new_tokens, own.room);
  }
  return all;
}

std::vector<Sequence> sequences_of(const AttentionOperands& operands) {
  if (operands.out.empty()) return {};
  std::vector<Sequence> all = numbered_sequences(operands);
  if (operands.cu_seqlens_q) {
    const std::vector<std::int64_t> of_q = boundaries(operands.cu_seqlens_q, operands.q.shape[1]);
    all.insert(all.begin(), Sequence{.queries = of_q.front()});
    all.push_back({.first_query = of_q.back(), .queries = operands.q.shape[1] - of_q.back()});
  }
  std::erase_if(all, [](const Sequence& sequence) { return sequence.queries == 0; });
  return all;
}

std::int64_t position_of(const AttentionOperands& operands, const Sequence& sequence, std::int64_t query) {
  return operands.top_left ? query : query + sequence.keys - sequence.queries;
}

KeyRange keys_seen(const AttentionOperands& operands, const Sequence& sequence, std::int64_t first_query,
                   std::int64_t last_query) {
  const auto first =
      std::clamp<std::int64_t>(position_of(operands, sequence, first_query) - operands.left, 0, sequence.keys);
  return {first, std::clamp(position_of(operands, sequence, last_query) + operands.right + 1, first, sequence.keys)};
}

std::vector<std::int64_t> pages_used(const AttentionOperands& operands, const Sequence& sequence) {
  const std::int64_t page_size = operands.k.shape[1];
  std::vector<std::int64_t> columns;
  const auto add = [&](KeyRange keys) {
    if (keys.first == keys.end) return;
    for (std::int64_t column = keys.first / page_size; column * page_size < keys.end; ++column)
      columns.push_back(column);
  };
  if (sequence.queries > 0) add(keys_seen(operands, sequence, 0, sequence.queries - 1));
  add({sequence.cached, sequence.keys});
  std::ranges::sort(columns);
  columns.erase(std::ranges::unique(columns).begin(), columns.end());
  return columns;
}

std::optional<Slot> slot_of(const AttentionOperands& operands, const Sequence& sequence, std::int64_t key) {
  if (!operands.page_table) return Slot{operands.has_packed_keys() ? 0 : sequence.number, sequence.first_key + key};
  const std::int64_t page_size = operands.k.shape[1];
  const auto page = static_cast<std::int64_t>(matrix_at(*operands.page_table, 0).at(sequence.number, key / page_size));
  if (page < 0 || page >= operands.k.shape[0]) return std::nullopt;
  return Slot{page, key % page_size};
}

Matrix head_of(const TensorView& view, std::int64_t batch, std::int64_t head) {
  auto* data = static_cast<std::byte*>(view.data);
  if (!view.empty()) data += (batch * view.strides[0] + head * view.strides[2]) * size_bytes(view.dtype);
  return {data, view.dtype, view.strides[1], view.strides[3]};
}

}  // namespace tilery::reference
