// Where the queries, keys and new tokens of each sequence lie, with bad lengths and pages treated as a GPU treats them.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/attention_operands.h"
#include "reference/matrix.h"

namespace tilery::reference {

struct Sequence {
  std::int64_t number = 0;  // Its row of the slopes, the scales and the page table.
  std::int64_t batch = 0;   // In q and in the new tokens.
  std::int64_t first_query = 0;
  std::int64_t queries = 0;
  std::int64_t first_key = 0;  // If keys are packed.
  std::int64_t keys = 0;       // With the new tokens that find room.
  std::int64_t room = 0;
  std::int64_t cached = 0;  // Without them.
  std::int64_t first_new = 0;
  std::int64_t new_tokens = 0;  // Whether or not they find room.
};

/// One for each number. None if the call writes nothing.
std::vector<Sequence> numbered_sequences(const AttentionOperands& operands);

/// Those that have queries, in order. Queries that are in none form sequences without keys.
std::vector<Sequence> sequences_of(const AttentionOperands& operands);

/// Where the diagonal crosses the query's row. Here and below, queries and keys are numbered within the sequence.
std::int64_t position_of(const AttentionOperands& operands, const Sequence& sequence, std::int64_t query);

struct KeyRange {
  std::int64_t first = 0;
  std::int64_t end = 0;
};

/// What the window leaves to a range of queries, taken together.
KeyRange keys_seen(const AttentionOperands& operands, const Sequence& sequence, std::int64_t first_query,
                   std::int64_t last_query);

/// The columns of the page table that hold a key which is seen or appended, in rising order.
std::vector<std::int64_t> pages_used(const AttentionOperands& operands, const Sequence& sequence);

/// Indices on the first two axes of k and v.
struct Slot {
  std::int64_t page = 0;  // Or batch.
  std::int64_t token = 0;
};

/// Nothing if its page is not in the cache.
std::optional<Slot> slot_of(const AttentionOperands& operands, const Sequence& sequence, std::int64_t key);

/// The tokens of one head of a view of (batch, seq, heads, dim), as rows.
Matrix head_of(const TensorView& view, std::int64_t batch, std::int64_t head);

}  // namespace tilery::reference
