// What the tensors of a trial of attention hold.
#pragma once

#include <cstdint>
#include <vector>

#include "core/attention_operands.h"
#include "trial/attention_trial.h"
#include "trial/trial_tensor.h"
#include "trial/values.h"

namespace tilery {

Dims mask_shape(const AttentionCase& test);
Contents mask_contents(const AttentionCase& test);

/// Room for the tokens of all sequences, and a few more.
std::int64_t page_count(const AttentionCase& test);
/// The lengths of `operands` must be in place. Entries that are not used are wild, or name a page full of NaN.
Contents page_table_contents(const AttentionCase& test, const AttentionOperands& operands);

/// Of the tensor with this letter: q, k, v or o. It undoes what the codes were multiplied by.
Contents scale_contents(const AttentionCase& test, char tensor);
Contents rotary_contents(const AttentionCase& test, bool is_sine);

/// The elements of the inputs. Tokens are numbered through the first two axes of their tensor, and the counter picks
/// an element's random number.
class AttentionInputs {
 public:
  /// The lengths and the page table of `operands` must be in place.
  AttentionInputs(const AttentionCase& test, const AttentionOperands& operands);

  [[nodiscard]] double q(std::int64_t token, std::int64_t dim, std::int64_t counter) const;
  [[nodiscard]] double k(std::int64_t token, std::int64_t dim, std::int64_t counter) const;
  [[nodiscard]] double v(std::int64_t token, std::int64_t dim, std::int64_t counter) const;
  [[nodiscard]] double new_k(std::int64_t token, std::int64_t dim, std::int64_t counter) const;
  [[nodiscard]] double new_v(std::int64_t token, std::int64_t dim, std::int64_t counter) const;

 private:
  struct KeyUse {
    std::int32_t position = 0;  // In its sequence, or among all packed keys.
    bool as_key = false;
    bool as_value = false;
  };

  [[nodiscard]] double key(KeyUse use, DType type, std::int64_t dim, std::int64_t counter) const;
  [[nodiscard]] double value(KeyUse use, DType type, std::int64_t counter) const;
  /// There q undoes the scale, so that the element of k is added to the score.
  [[nodiscard]] bool is_steered(std::int64_t dim) const { return dim == 0 && test_.fill >= AttentionFill::rising; }
  [[nodiscard]] double stored(DType type, double number) const;

  const AttentionCase& test_;
  DType cache_type_;
  DType new_type_;
  std::vector<bool> queries_;
  std::vector<KeyUse> slots_;
  std::vector<KeyUse> new_tokens_;
  Values q_;
  Values k_;
  Values v_;
};

}  // namespace tilery
