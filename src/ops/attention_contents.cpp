#include "ops/attention_contents.h"

#include <cmath>
#include <deque>

#include "ops/attention_arguments.h"
#include "ops/attention_cache.h"
#include "ops/host_copy.h"
#include "reference/attention_sequences.h"

namespace tilery {
namespace {

using namespace attention_arguments;
using reference::Sequence;

std::int64_t integer_at(const TensorView& vector, std::int64_t index) {
  return static_cast<std::int64_t>(reference::element_at(vector, index));
}

/// `holder` is the tensor that has those tokens, or empty if they are only a limit.
void check_boundaries(std::string_view name, const std::optional<TensorView>& given, std::string_view holder,
                      std::int64_t tokens) {
  std::int64_t before = 0;
  for (std::int64_t at = 0; given && at < given->shape[0]; ++at) {
    const std::int64_t entry = integer_at(*given, at);
    const auto refuse_entry = [&](const auto&... fault) {
      refuse("attention: `", name, '[', at, "]` is ", entry, ", but ", fault...,
             ". Pass 0 and then the running totals of the lengths.");
    };
    if (entry < 0) refuse_entry("must not be negative");
    if (entry < before) refuse_entry("must not be less than the ", before, " before it");
    if (entry > tokens && holder.empty()) refuse_entry("must be at most ", tokens);
    if (entry > tokens) refuse_entry('`', holder, "` has only ", tokens, " tokens");
    before = entry;
  }
}

void check_length(const AttentionOperands& operands, const Sequence& sequence) {
  const std::int64_t number = sequence.number;
  if (operands.cu_seqlens_k && operands.page_table) {
    const std::int64_t keys =
        integer_at(*operands.cu_seqlens_k, number + 1) - integer_at(*operands.cu_seqlens_k, number);
    if (keys > operands.capacity()) {
      refuse("attention: `cu_seqlens_k` gives sequence ", number, " a length of ", keys, ", but `page_table` has room ",
             "for only ", operands.capacity(), " tokens. Pass a wider table.");
    }
  }
  if (!operands.cache_seqlens && operands.cached == max_attention_tokens) return;
  const std::int64_t length = operands.cache_seqlens ? integer_at(*operands.cache_seqlens, number) : operands.cached;
  const auto refuse_length = [&](const auto&... fault) {
    refuse("attention: `cache_seqlens", operands.cache_seqlens ? concat('[', number, ']') : "", "` is ", length,
           fault...);
  };
  if (length < 0) refuse_length(", but must not be negative. Pass 0 for no tokens.");
  if (operands.cu_seqlens_k && length > sequence.room) {
    refuse_length(", but `cu_seqlens_k` gives sequence ", number, " only ", sequence.room,
                  " tokens. Lower it, since it may only shorten a sequence.");
  }
  if (length + sequence.new_tokens > sequence.room) {
    refuse_length(sequence.new_tokens > 0 ? concat(" and `new_k` adds ", sequence.new_tokens) : "", ", but sequence ",
                  number, " has room for only ", sequence.room, " tokens. Pass a larger cache.");
  }
}

void check_pages(const AttentionOperands& operands, const Sequence& sequence) {
  const reference::Matrix table = reference::matrix_at(*operands.page_table, 0);
  for (const std::int64_t column : reference::pages_used(operands, sequence)) {
    const auto page = static_cast<std::int64_t>(table.at(sequence.number, column));
    if (page >= 0 && page < operands.k.shape[0]) continue;
    refuse("attention: `page_table[", sequence.number, ", ", column, "]` is ", page, ", but must be at least 0 and ",
           "below the ", operands.k.shape[0], " pages of `k`. Give the sequence a page for each of its ", sequence.keys,
           " tokens.");
  }
}

void check_scale(std::string_view name, const ScaleOperand& scale) {
  if (!scale.tensor) return;
  const reference::Matrix entries = reference::matrix_at(*scale.tensor, 0);
  for (std::int64_t sequence = 0; sequence < scale.tensor->shape[0]; ++sequence) {
    for (std::int64_t head = 0; head < scale.tensor->shape[1]; ++head) {
      const double entry = entries.at(sequence, head);
      if (is_scale(static_cast<float>(entry))) continue;
      refuse("attention: `", name, "` is ", entry, " for head ", head, " of sequence ", sequence, ", but ", scale_rule);
    }
  }
}

void check_on_host(const AttentionOperands& operands) {
  check_boundaries("cu_seqlens_q", operands.cu_seqlens_q, "q", operands.q.shape[seq_axis]);
  check_boundaries("cu_seqlens_k", operands.cu_seqlens_k, operands.page_table ? "" : "k",
                   operands.page_table ? max_attention_tokens : operands.k.shape[seq_axis]);
  if (operands.new_k)
    check_boundaries("cu_seqlens_new", operands.cu_seqlens_new, "new_k", operands.new_k->shape[seq_axis]);
  if (operands.has_cache()) {
    for (const Sequence& sequence : reference::numbered_sequences(operands)) {
      check_length(operands, sequence);
      if (operands.page_table) check_pages(operands, sequence);
      if (!operands.rotary) continue;
      check_rotary_positions(*operands.rotary, concat("sequence ", sequence.number), sequence.cached,
                             sequence.new_tokens, sequence.queries);
    }
  }
  check_scale("q_scale", operands.q_scale);
  check_scale("k_scale", operands.k_scale);
  check_scale("v_scale", operands.v_scale);
  check_scale("out_scale", operands.out_scale);
}

}  // namespace

void check_attention_contents(const AttentionOperands& operands, Driver* driver, Stream stream) {
  AttentionOperands on_host = operands;
  std::deque<HostCopy> copies;
  for (std::optional<TensorView>* view :
       {&on_host.cu_seqlens_q, &on_host.cu_seqlens_k, &on_host.cu_seqlens_new, &on_host.cache_seqlens,
        &on_host.page_table, &on_host.q_scale.tensor, &on_host.k_scale.tensor, &on_host.v_scale.tensor,
        &on_host.out_scale.tensor}) {
    if (*view) *view = copies.emplace_back(**view, driver, stream).view();
  }
  check_on_host(on_host);
}

}  // namespace tilery
