#include "reference/attention_bound.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>

#include "base.h"
#include "reference/attention.h"
#include "reference/fp8_loss.h"

namespace tilery::reference {
namespace {

constexpr std::int64_t products_per_step = 16;
// Scaling, capping, ALiBi, the mask, the change to base 2 and its constant, the reference, and one to spare.
constexpr double score_roundings = 8;
// Two products of scales, for the scores. For the result, a product, a reciprocal and another product.
constexpr double scale_roundings = 4;
// A sum, its reciprocal, which counts twice, and the product.
constexpr double division_roundings = 4;
constexpr double reference_lag = 8;    // Of a kernel's reference. The error of `exp` covers the roundings of more.
constexpr double largest_doubt = 300;  // As an exponent. The bound is then void, but stays finite.

/// All but the floors are shares of the value that they apply to.
struct Model {
  double rounding;
  double score_step;
  double tanh;
  double exp;
  double weight;        // As it is rounded for the second product.
  double weight_floor;  // Relative to the greatest weight.
  double value_step;    // With a rescaling.
  double value_floor;   // In the codes of v.
  double merge = 0;     // Of a part's weight.
  bool has_fp16_sums = false;
  std::int64_t least_part_keys = 128;  // Where keys are cut.
};

Model model_of(const AttentionOperands& operands, Arithmetic arithmetic, TensorCores cores) {
  if (arithmetic == Arithmetic::float64) {
    // Twice the error of one computation, because the reference is no better than the result that it judges.
    constexpr double step = products_per_step * 0x1p-51;
    constexpr double floor = std::numeric_limits<double>::min();
    return {0x1p-52, step, 0x1p-49, 0x1p-49, 0, floor, step, floor};
  }
  constexpr double flushed = std::numeric_limits<float>::min();
  constexpr double half_fp16_subnormal = 0x1p-25;
  const DType values = operands.v.dtype;
  const bool has_fp16_sums = operands.fast_accumulate;
  // 8-bit values meet weights of 2^7 times the size, unless the sums are fp16. Then the values are made smaller.
  const double weight_unit = size_bytes(values) == 1 && !has_fp16_sums ? 0x1p-7 : 1;
  const double sum_unit = values == DType::e4m3 ? 0x1p9 : values == DType::int8 ? 0x1p7 : 1;
  const bool is_hopper = cores == TensorCores::hopper;
  const double step = error_of_16_products(cores);
  // A newer GPU may widen FP8 to fp16 to run the instruction of an older one.
  const bool has_16_bit_scores = size_bytes(operands.q.dtype) > 1 || (is_fp8(operands.q.dtype) && !is_hopper);
  const double fp16_roundings = products_per_step / products_in_a_step(cores) + 1;  // The last is of the rescaling.
  return {.rounding = 0x1p-24,
          .score_step = has_16_bit_scores ? step : 0,
          .tanh = 0x1p-11,
          .exp = 0x1p-13,
          .weight = operands.q.dtype == bf16 ? 0x1p-8 : 0x1p-11,
          .weight_floor = values == bf16 ? flushed : half_fp16_subnormal * weight_unit,
          .value_step = step + (has_fp16_sums ? fp16_roundings * 0x1p-11 : 0x1p-24),
          .value_floor = has_fp16_sums ? fp16_roundings * half_fp16_subnormal * sum_unit : flushed,
          .merge = 0x1p-20,
          .has_fp16_sums = has_fp16_sums,
          .least_part_keys = is_hopper ? 128 : 64};
}

/// The most that FP8 tensor cores cut from the product of each row's codes with each key's.
std::vector<double> fp8_score_losses(const AttentionOperands& operands, const QueryRows& rows, TensorCores cores) {
  const std::int64_t dim = operands.q.shape[3];
  const std::int64_t keys = rows.end_key() - rows.first_key();
  std::vector<std::byte> q(rows.size() * dim);
  std::vector<std::byte> k(keys * dim);
  std::vector<double> codes(dim);
  for (std::int64_t at = 0; at < std::ssize(q); ++at)
    store(operands.q.dtype, &q[at], rows.query_at(at / dim, at % dim));
  for (std::int64_t key = 0; key < keys; ++key) {
    rows.read_key(rows.first_key() + key, codes);
    for (std::int64_t at = 0; at < dim; ++at) store(operands.k.dtype, &k[key * dim + at], codes[at]);
  }
  const auto matrix = [&](const std::vector<std::byte>& bytes, DType type) {
    return ScaledMatrix({static_cast<const void*>(bytes.data()), type, {std::ssize(bytes) / dim, dim}}, std::nullopt,
                        0);
  };
  std::vector<std::int64_t> indices(std::max(rows.size(), keys));
  std::iota(indices.begin(), indices.end(), 0);
  const auto losses_on = [&](TensorCores kind) {
    return fp8_losses(matrix(q, operands.q.dtype), matrix(k, operands.k.dtype).transposed(), {0, dim},
                      Indices(indices).first(rows.size()), Indices(indices).first(keys), /*promoted=*/false,
                      /*sparse=*/false, kind);
  };
  std::vector<double> losses = losses_on(TensorCores::hopper);
  if (cores != TensorCores::hopper)  // Shorter steps may also lose less.
    std::ranges::transform(losses, losses_on(cores), losses.begin(), [](double a, double b) { return std::max(a, b); });
  return losses;
}

/// For each row, the score of each key from the first that any of them sees.
std::vector<std::vector<Estimate>> estimate_scores(const AttentionOperands& operands, const QueryRows& rows,
                                                   const Model& model, Arithmetic arithmetic, TensorCores cores) {
  const double per_reach =
      model.score_step * static_cast<double>(ceil_div<std::int64_t>(operands.q.shape[3], products_per_step));
  const double roundings = score_roundings + (size_bytes(operands.k.dtype) == 1 ? scale_roundings : 0);
  const double per_product = roundings * model.rounding + (operands.softcap != 0 ? model.tanh : 0);
  const std::int64_t keys = rows.end_key() - rows.first_key();
  const std::vector<double> losses = is_fp8(operands.q.dtype) && arithmetic != Arithmetic::float64
                                         ? fp8_score_losses(operands, rows, cores)
                                         : std::vector<double>();
  std::vector<std::vector<Estimate>> scores(rows.size());
  for (std::int64_t key = 0; key < keys; ++key) {
    const auto of_key = rows.scores(rows.first_key() + key);
    for (std::int64_t row = 0; row < rows.size(); ++row) {
      const auto [value, product, reach, offsets] = of_key[row];
      const double loss = losses.empty() || value == hidden_score ? 0 : losses[row * keys + key];
      scores[row].push_back({value, loss * std::abs(rows.factor(row)) + per_reach * reach +
                                        per_product * std::abs(product) + score_roundings * model.rounding * offsets});
    }
  }
  return scores;
}

/// Gathers what each key of one query may add to the error. Softmax ignores a shift, so the greatest score is taken to
/// be right, and its error is charged to all others. That keeps the bound sharp for a row that one key dominates.
class RowBound {
 public:
  RowBound(const Model& model, const Attended& right, std::span<const Estimate> scores, double sink)
      : model_(model),
        right_(right),
        scores_(scores),
        columns_(right.out.size()),
        is_exact_(right.total == 0 || sink == std::numeric_limits<double>::infinity()) {
    if (is_exact_) return;
    const auto is_shown = [](const Estimate& score) { return score.value != hidden_score; };
    keys_ = static_cast<double>(std::ranges::count_if(scores, is_shown));
    const auto span =
        std::ranges::find_if(scores.rbegin(), scores.rend(), is_shown).base() - std::ranges::find_if(scores, is_shown);
    // The keys may begin anywhere in a step, and the sink may cost one more.
    steps_ = keys_ == 0 ? 0 : static_cast<double>(ceil_div<std::int64_t>(span, products_per_step) + 2);
    parts_ = static_cast<double>(ceil_div<std::int64_t>(std::max<std::int64_t>(span, 0), model.least_part_keys) + 1);
    is_flat_ = sink == hidden_score && keys_ * model.rounding <= 1 &&
               std::ranges::all_of(scores, [](const Estimate& score) { return score.error == 0; });
    if (!is_flat_) exp_error_ = model.exp + model.merge + steps_ * 4 * model.rounding;

    const Estimate of_sink{sink, score_roundings * model.rounding * std::abs(sink)};
    top_key_ = std::ranges::find(scores, right.top, &Estimate::value) - scores.begin();
    const bool sink_is_top = top_key_ == std::ssize(scores);
    top_error_ = exp_error_ + (sink_is_top ? of_sink : scores[top_key_]).error;
    if (sink != hidden_score) sink_doubt_ = weigh(of_sink, sink_is_top).error;
  }

  void add(std::int64_t key, std::span<const double> value) {
    if (is_exact_ || scores_[key].value == hidden_score) return;
    const auto [weight, doubt] = weigh(scores_[key], key == top_key_);
    const double most = weight + doubt;
    const double lost = is_flat_ ? 0 : std::max(model_.weight * most, model_.weight_floor);
    for (std::size_t dim = 0; dim < value.size(); ++dim) {
      Column& column = columns_[dim];
      column.error += doubt * std::abs(value[dim] - right_.out[dim]) + lost * std::abs(value[dim]);
      column.sum += weight * value[dim];
      column.magnitudes += most * std::abs(value[dim]);
      column.has_quarters = column.has_quarters && is_flat_ && 4 * value[dim] == std::trunc(4 * value[dim]);
      column.lowest = std::min(column.lowest, column.sum);
      column.highest = std::max(column.highest, column.sum);
    }
  }

  [[nodiscard]] RowEstimate estimate() const {
    RowEstimate result{.out = std::vector<Estimate>(columns_.size()), .lse = {right_.lse(), 0}};
    if (is_exact_) return result;
    const double total_error = (is_flat_ ? 0 : keys_ + steps_ + 2 * parts_) * model_.rounding;
    const double per_peak = std::expm1(std::min(steps_ * model_.value_step, largest_doubt));
    for (std::size_t dim = 0; dim < columns_.size(); ++dim) {
      const Column& column = columns_[dim];
      const double size = std::abs(right_.out[dim]);
      // Tiles may be taken from the last to the first, and then a partial sum is that of two runs of keys.
      const double peak = 2 * (column.highest - column.lowest) + column.error + doubts_ * size;
      // While fp32 holds every sum of quarters, none loses a bit.
      const bool sums_exactly = column.has_quarters && !model_.has_fp16_sums && column.magnitudes < 0x1p22;
      const double of_sum = sums_exactly ? 0 : per_peak * peak + steps_ * model_.value_floor;
      // Each part is divided by its total, and added to a sum that is first rescaled.
      const double of_merge = 2 * (parts_ + division_roundings) * model_.rounding * column.magnitudes;
      const double error = (column.error + sink_doubt_ * size + of_sum + of_merge) / least_total_;
      result.out[dim] = {right_.out[dim],
                         error + (size + error) * (total_error + division_roundings * model_.rounding)};
    }
    const double magnitude = std::abs(right_.top) + std::log(right_.total) + reference_lag;
    result.lse.error = top_error_ + std::log(std::max(1 + doubts_ / right_.total, right_.total / least_total_)) +
                       total_error + score_roundings * model_.rounding * magnitude;
    return result;
  }

 private:
  struct Column {
    double error = 0;
    double sum = 0;
    double lowest = 0;
    double highest = 0;
    double magnitudes = 0;
    bool has_quarters = true;  // Each weight is 1, and each value a multiple of 1/4.
  };

  /// Also counts the weight into the total.
  Estimate weigh(Estimate score, bool is_top) {
    const double exponent = score.value - right_.top;
    const double error = is_top ? 0 : score.error + exp_error_ + top_error_;
    const double weight = std::exp(exponent);
    const double doubt = std::exp(std::min(exponent + error, largest_doubt)) - weight;
    least_total_ += std::exp(exponent - error);
    doubts_ += doubt;
    return {weight, doubt};
  }

  const Model& model_;
  const Attended& right_;
  std::span<const Estimate> scores_;
  std::vector<Column> columns_;
  bool is_exact_;  // No key has any weight, as none is seen or the sink is +inf. The result is 0.
  double keys_ = 0;
  double steps_ = 0;
  double parts_ = 0;      // The most into which its keys may be cut.
  bool is_flat_ = false;  // All scores are exactly 0, so each weight is exactly 1, and their total is exact.
  std::int64_t top_key_ = 0;
  double top_error_ = 0;
  double exp_error_ = 0;
  double sink_doubt_ = 0;
  double doubts_ = 0;
  double least_total_ = 0;
};

}  // namespace

std::vector<RowEstimate> estimate_rows(const AttentionOperands& operands, const QueryRows& rows, Arithmetic arithmetic,
                                       TensorCores cores) {
  const Model model = model_of(operands, arithmetic, cores);
  const std::vector<std::vector<Estimate>> scores = estimate_scores(operands, rows, model, arithmetic, cores);
  std::vector<double> value(operands.v.shape[3]);
  const std::vector<Attended> right = attend(rows, std::ssize(value));
  std::vector<RowBound> bounds;
  bounds.reserve(rows.size());
  for (std::int64_t row = 0; row < rows.size(); ++row)
    bounds.emplace_back(model, right[row], scores[row], rows.sink(row));
  for (std::int64_t key = rows.first_key(); key < rows.end_key(); ++key) {
    rows.read_value(key, value);
    for (RowBound& bound : bounds) bound.add(key - rows.first_key(), value);
  }
  std::vector<RowEstimate> estimates(bounds.size());
  std::ranges::transform(bounds, estimates.begin(), &RowBound::estimate);
  if (size_bytes(operands.v.dtype) > 1 && size_bytes(operands.out.dtype) > 1) return estimates;
  for (std::int64_t row = 0; row < rows.size(); ++row) {
    for (auto& [value, error] : estimates[row].out) {
      error = rows.result_of(row, error + scale_roundings * model.rounding * (std::abs(value) + error));
      value = rows.result_of(row, value);
    }
  }
  return estimates;
}

}  // namespace tilery::reference
