#include "trial/attention_contents.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "base.h"
#include "reference/attention_scores.h"

namespace tilery {
namespace {

constexpr std::int64_t spare_pages = 2;
// Keeps the random numbers of new tokens apart from those of the cache.
constexpr std::int64_t first_new_counter = std::int64_t{1} << 48;

bool is_padding(const AttentionCase& test, std::int64_t key) {
  return test.mask && test.mask->fill == MaskFill::padding && (key < 3 || key >= test.seq_kv * 2 / 5);
}

bool has_zero_queries(const AttentionCase& test) {
  using enum AttentionFill;
  return test.fill == flat || test.fill == ones || test.fill == counting;
}

/// The code of 8 bits that stands for about 1. Random numbers then use the range of int8.
double code_of_one(const AttentionCase& test) {
  if (test.scales == HeadScales::none) return 1;
  return test.fill <= AttentionFill::flat ? 32 : test.fill == AttentionFill::peaked ? 4 : 1;
}

/// int8 has no NaN.
double unused(DType type) { return type == DType::int8 ? 127 : std::numeric_limits<double>::quiet_NaN(); }

}  // namespace

Dims mask_shape(const AttentionCase& test) {
  Dims shape;
  for (const auto& [axis, size] :
       {std::pair('b', test.batch), {'h', test.heads}, {'q', test.seq_q}, {'k', test.capacity()}}) {
    const bool is_full = test.mask->axes.find(axis) != std::string::npos;
    if (is_full || shape.size() > 0) shape.push_back(is_full ? size : 1);
  }
  return shape;
}

Contents mask_contents(const AttentionCase& test) {
  const Dims shape = mask_shape(test);
  const std::int64_t keys = shape.size() > 0 ? shape[-1] : 1;
  const DType type = test.mask->type;
  const double lowest = type == fp16 ? -0x1.ffcp15 : type == bf16 ? -0x1.fep127 : -3.4e38;
  return [&test, keys, type, lowest, values = Values(Fill::normal, test.seed, 'm')](std::int64_t at) {
    const bool is_random = test.mask->fill == MaskFill::random;
    const std::int64_t kind_of_row = at / keys % 7;
    const bool hides = is_random ? kind_of_row == 3 || (kind_of_row != 5 && random_bits(test.seed, at) % 3 == 0)
                                 : is_padding(test, at % keys);
    if (type == DType::boolean) return hides ? 0.0 : 1.0;
    return hides ? reference::hidden_score : is_random && kind_of_row == 5 ? lowest : 2 * values.at(at);
  };
}

std::int64_t page_count(const AttentionCase& test) {
  const TrialCache& cache = *test.cache;
  const std::int64_t columns = test.capacity() / cache.page_size;
  const std::int64_t whole_table = test.sequences() * columns;
  if (cache.lengths.empty() || cache.has_one_length) return whole_table + spare_pages;
  // New tokens may begin a page in each sequence.
  std::int64_t pages = cache.new_tokens == 0 ? 0 : test.sequences() + test.all_new_tokens() / cache.page_size;
  for (const std::int64_t length : cache.lengths)
    pages += ceil_div(std::clamp<std::int64_t>(length, 0, test.capacity()), cache.page_size);
  return std::min(pages, whole_table) + spare_pages;
}

Contents page_table_contents(const AttentionCase& test, const AttentionOperands& operands) {
  const std::int64_t pages = operands.k.shape[0];
  std::vector<std::int64_t> free_pages(pages);
  std::iota(free_pages.begin(), free_pages.end(), 0);
  std::ranges::sort(free_pages, {}, [&](std::int64_t page) { return random_bits(test.seed, page); });
  const std::array<std::int64_t, 5> wild{-1, pages, INT32_MAX, INT32_MIN, free_pages.front()};

  const std::int64_t columns = operands.page_table->shape[1];
  std::vector<std::int64_t> table(operands.sequences() * columns);
  for (std::size_t at = 0; at < table.size(); ++at) table[at] = wild[random_bits(test.seed, at) % wild.size()];
  AttentionOperands to_the_end = operands;
  to_the_end.right = max_attention_tokens;  // Values after the window may be read.
  for (const reference::Sequence& sequence : reference::numbered_sequences(operands)) {
    for (const std::int64_t column : reference::pages_used(to_the_end, sequence)) {
      const std::int64_t turn = sequence.number + column;
      const bool is_bad = test.cache->has_bad_pages && turn % 3 == 1;
      table[sequence.number * columns + column] = is_bad ? wild[turn % (wild.size() - 1)] : free_pages.back();
      free_pages.pop_back();
    }
  }
  return [table = std::move(table)](std::int64_t at) { return static_cast<double>(table[at]); };
}

Contents scale_contents(const AttentionCase& test, char tensor) {
  // A mean is smaller than the values. The results of the shortest rows then saturate.
  const double unit = (tensor == 'o' && test.fill <= AttentionFill::flat ? 0.25 : 1) / code_of_one(test);
  const auto zero_at = test.has_zero_scales ? static_cast<std::int64_t>(std::string_view("kvqo").find(tensor)) : -1;
  return [unit, zero_at, values = Values(Fill::normal, test.seed, 256 + tensor)](std::int64_t at) {
    return at == zero_at ? 0 : unit * values.scale_at(at);
  };
}

Contents rotary_contents(const AttentionCase& test, bool is_sine) {
  return [is_sine, values = Values(Fill::normal, test.seed, 'r')](std::int64_t at) {
    const double tangent = values.at(at);  // Of half the angle.
    return (is_sine ? 2 * tangent : 1 - tangent * tangent) / (1 + tangent * tangent);
  };
}

AttentionInputs::AttentionInputs(const AttentionCase& test, const AttentionOperands& operands)
    : test_(test),
      cache_type_(operands.k.dtype),
      new_type_(operands.new_k ? operands.new_k->dtype : cache_type_),
      queries_(operands.q.shape[0] * operands.q.shape[1]),
      slots_(operands.k.shape[0] * operands.k.shape[1]),
      new_tokens_(operands.new_k ? operands.new_k->shape[0] * operands.new_k->shape[1] : 0),
      q_(Fill::normal, test.seed, 'q'),
      k_(Fill::normal, test.seed, 'k'),
      v_(test.fill == AttentionFill::flat ? Fill::integers : Fill::normal, test.seed, 'v') {
  for (const reference::Sequence& sequence : reference::numbered_sequences(operands)) {
    for (std::int64_t key = sequence.cached; key < sequence.keys; ++key) {
      const std::int64_t token = sequence.batch * operands.new_k->shape[1] + sequence.first_new + key - sequence.cached;
      new_tokens_[token] = {static_cast<std::int32_t>(key), true, true};
    }
    if (sequence.keys == 0 || sequence.queries == 0) continue;
    std::fill_n(queries_.begin() + sequence.batch * operands.q.shape[1] + sequence.first_query, sequence.queries, true);
    const auto [first, end] = reference::keys_seen(operands, sequence, 0, sequence.queries - 1);
    for (std::int64_t key = operands.page_table ? first : 0; key < sequence.cached; ++key) {
      const std::optional<reference::Slot> slot = reference::slot_of(operands, sequence, key);
      if (!slot) continue;
      KeyUse& use = slots_[(test.shares_kv ? 0 : slot->page) * operands.k.shape[1] + slot->token];
      const bool is_seen = key >= first && key < end && !is_padding(test, key);
      use = {static_cast<std::int32_t>(sequence.first_key + key), use.as_key || is_seen, true};
    }
  }
}

double AttentionInputs::stored(DType type, double number) const {
  return size_bytes(type) == 1 ? number * code_of_one(test_) : number;
}

double AttentionInputs::q(std::int64_t token, std::int64_t dim, std::int64_t counter) const {
  if (!queries_[token]) return unused(test_.type);
  if (has_zero_queries(test_)) return 0;
  if (is_steered(dim)) return std::sqrt(test_.dim);
  return stored(test_.type, (test_.fill == AttentionFill::peaked ? 8 : 1) * q_.at(counter));
}

double AttentionInputs::key(KeyUse use, DType type, std::int64_t dim, std::int64_t counter) const {
  const bool is_value = test_.latent && dim < test_.v_dim.value_or(test_.dim);
  if (is_value && has_zero_queries(test_)) return value(use, type, counter);
  if (!(is_value ? use.as_value : use.as_key)) return unused(type);
  if (!is_steered(dim)) return stored(type, k_.at(counter));
  if (test_.fill == AttentionFill::negative) return -200;
  return use.position / (test_.fill == AttentionFill::rising ? 4.0 : -4.0);
}

double AttentionInputs::value(KeyUse use, DType type, std::int64_t counter) const {
  if (!use.as_value) return unused(type);
  if (test_.fill == AttentionFill::counting) return use.position + 1;
  return test_.fill == AttentionFill::ones ? 1 : stored(type, v_.at(counter));
}

double AttentionInputs::k(std::int64_t token, std::int64_t dim, std::int64_t counter) const {
  return key(slots_[token], cache_type_, dim, counter);
}

double AttentionInputs::v(std::int64_t token, std::int64_t /*dim*/, std::int64_t counter) const {
  return value(slots_[token], cache_type_, counter);
}

double AttentionInputs::new_k(std::int64_t token, std::int64_t dim, std::int64_t counter) const {
  return key(new_tokens_[token], new_type_, dim, first_new_counter + counter);
}

double AttentionInputs::new_v(std::int64_t token, std::int64_t /*dim*/, std::int64_t counter) const {
  return value(new_tokens_[token], new_type_, first_new_counter + counter);
}

}  // namespace tilery
