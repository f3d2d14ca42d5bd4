#include "trial/attention_tensors.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/text.h"
#include "ops/attention_validate.h"
#include "reference/attention_scores.h"
#include "trial/case_problem.h"
#include "trial/gemm_tensors.h"

namespace tilery {
namespace {

constexpr double nan = std::numeric_limits<double>::quiet_NaN();

bool is_packed(const AttentionCase& test) { return !test.cu_seqlens_q.empty(); }
bool is_padding(const AttentionCase& test, std::int64_t key) {
  return test.mask && test.mask->fill == MaskFill::padding && (key < 3 || key >= test.seq_kv * 2 / 5);
}

Dims mask_shape(const AttentionCase& test) {
  Dims shape;
  for (const auto& [axis, size] :
       {std::pair('b', test.batch), {'h', test.heads}, {'q', test.seq_q}, {'k', test.seq_kv}}) {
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

/// Which tokens play a part.
struct Use {
  Use(const AttentionCase& test, const AttentionOperands& operands)
      : queries(test.seq_q), keys(test.seq_kv), values(test.seq_kv) {
    for (const reference::Sequence& sequence : reference::sequences_of(operands)) {
      if (sequence.keys == 0 || sequence.batch > 0) continue;
      std::fill_n(queries.begin() + sequence.first_query, sequence.queries, true);
      std::fill_n(values.begin() + sequence.first_key, sequence.keys, true);
      const auto [first, end] = reference::keys_seen(operands, sequence, 0, sequence.queries - 1);
      for (std::int64_t key = first; key < end; ++key) keys[sequence.first_key + key] = !is_padding(test, key);
    }
  }

  std::vector<bool> queries;
  std::vector<bool> keys;
  std::vector<bool> values;
};

/// The elements of the three inputs, by their token and dimension, and a counter that picks their random numbers.
class Inputs {
 public:
  Inputs(const AttentionCase& test, const AttentionOperands& operands)
      : test_(test),
        use_(test, operands),
        q_(Fill::normal, test.seed, 'q'),
        k_(Fill::normal, test.seed, 'k'),
        v_(test.fill == AttentionFill::flat ? Fill::integers : Fill::normal, test.seed, 'v') {}

  [[nodiscard]] double q(std::int64_t token, std::int64_t dim, std::int64_t counter) const {
    using enum AttentionFill;
    if (!use_.queries[token]) return nan;
    if (test_.fill == flat || test_.fill == ones || test_.fill == counting) return 0;
    if (is_steered(dim)) return std::sqrt(test_.dim);
    return (test_.fill == peaked ? 8 : 1) * q_.at(counter);
  }

  [[nodiscard]] double k(std::int64_t token, std::int64_t dim, std::int64_t counter) const {
    if (!use_.keys[token]) return nan;
    if (!is_steered(dim)) return k_.at(counter);
    if (test_.fill == AttentionFill::negative) return -200;
    return static_cast<double>(token) / (test_.fill == AttentionFill::rising ? 4 : -4);
  }

  [[nodiscard]] double v(std::int64_t token, std::int64_t /*dim*/, std::int64_t counter) const {
    if (!use_.values[token]) return nan;
    if (test_.fill == AttentionFill::counting) return static_cast<double>(token + 1);
    return test_.fill == AttentionFill::ones ? 1 : v_.at(counter);
  }

 private:
  /// There q undoes the scale, so that the element of k is added to the score.
  [[nodiscard]] bool is_steered(std::int64_t dim) const { return dim == 0 && test_.fill >= AttentionFill::rising; }

  const AttentionCase& test_;
  Use use_;
  Values q_;
  Values k_;
  Values v_;
};

TensorView head_range(TensorView view, std::int64_t first, std::int64_t count) {
  view.data = static_cast<std::byte*>(view.data) + first * view.strides[-2] * size_bytes(view.dtype);
  view.shape[-2] = count;
  return view;
}

}  // namespace

AttentionTensors::AttentionTensors(const AttentionCase& test, Device device, Driver* driver) : test_(test) {
  const auto all = layouts(test);
  for (const std::optional<Layout>& layout : all) bytes_ += layout ? layout->buffer_bytes : 0;
  require_room(concat("attention: `q` (", test.type, ' ', all[q]->shape, ") and the other tensors"), bytes_, device,
               driver);
  for (int role = 0; role < roles; ++role) {
    if (all[role]) tensors_[role].emplace(*all[role], device, driver);
  }
}

std::array<std::optional<Layout>, AttentionTensors::roles> AttentionTensors::layouts(const AttentionCase& test) {
  const std::int64_t v_dim = test.v_dim.value_or(test.dim);
  if (std::min({test.batch, test.seq_q, test.seq_kv, test.heads, test.kv_heads, test.dim, v_dim}) < 0)
    refuse("attention: a size of the trial is negative.");
  if (test.fused_qkv && (test.seq_q != test.seq_kv || v_dim != test.dim || test.shares_kv))
    refuse("attention: a fused QKV needs the same batch, tokens and head size in all three.");
  const auto tokens = [&](std::int64_t batch, std::int64_t seq, std::int64_t heads, std::int64_t dim, Storage storage) {
    return lay_out(test.type, is_packed(test) ? Dims{seq, heads, dim} : Dims{batch, seq, heads, dim}, storage);
  };
  const auto vector = [&](DType type, const Dims& shape) { return lay_out(type, shape, test.vectors); };

  std::array<std::optional<Layout>, roles> all;
  all[q] = tokens(test.batch, test.seq_q, test.heads + (test.fused_qkv ? 2 * test.kv_heads : 0), test.dim, test.q);
  if (!test.fused_qkv) {
    all[k] = tokens(test.shares_kv ? 1 : test.batch, test.seq_kv, test.kv_heads, test.dim, test.k);
    all[v] = tokens(test.shares_kv ? 1 : test.batch, test.seq_kv, test.kv_heads, v_dim, test.v);
  }
  all[out] = tokens(test.batch, test.seq_q, test.heads, v_dim, test.out);
  if (test.has_lse)
    all[lse] = vector(fp32, is_packed(test) ? Dims{test.heads, test.seq_q} : Dims{test.batch, test.heads, test.seq_q});
  if (test.mask) all[mask] = lay_out(test.mask->type, mask_shape(test), test.mask->storage);
  const std::int64_t sequences = is_packed(test) ? std::ssize(test.cu_seqlens_q) - 1 : test.batch;
  if (test.slopes != Slopes::none)
    all[slopes] = vector(fp32, test.slopes == Slopes::per_head ? Dims{test.heads} : Dims{sequences, test.heads});
  if (test.sinks) all[sinks] = vector(*test.sinks, {test.heads});
  if (is_packed(test)) all[cu_seqlens_q] = vector(DType::int32, {std::ssize(test.cu_seqlens_q)});
  if (!test.cu_seqlens_k.empty()) all[cu_seqlens_k] = vector(DType::int32, {std::ssize(test.cu_seqlens_k)});
  return all;
}

AttentionTensors::Arguments AttentionTensors::arguments(const AttentionCase& test,
                                                        const std::function<std::optional<TensorView>(Role)>& view) {
  const auto of_keys = [&](Role role, std::int64_t first_fused_head) {
    if (test.fused_qkv) return head_range(*view(q), first_fused_head, test.kv_heads);
    TensorView own = *view(role);
    if (test.shares_kv && !is_packed(test)) own.shape[0] = test.batch, own.strides[0] = 0;
    return own;
  };
  AttentionOptions options = test.options;
  options.lse = view(lse);
  options.mask = view(mask);
  options.alibi_slopes = view(slopes);
  options.sinks = view(sinks);
  options.cu_seqlens_q = view(cu_seqlens_q);
  options.cu_seqlens_k = view(cu_seqlens_k);
  return {head_range(*view(q), 0, test.heads), of_keys(k, test.heads), of_keys(v, test.heads + test.kv_heads),
          *view(out), options};
}

AttentionTensors::Arguments AttentionTensors::arguments(TensorView (TrialTensor::*view_of)() const) const {
  return arguments(
      test_, [&](Role role) { return tensors_[role] ? std::optional((*tensors_[role].*view_of)()) : std::nullopt; });
}

AttentionOperands AttentionTensors::made_up_operands(const AttentionCase& test, GpuDescription gpu) {
  const auto all = layouts(test);
  const Arguments given = arguments(test, [&](Role role) {
    return all[role] ? std::optional(all[role]->view(made_up_address(role + 1), Device::cuda())) : std::nullopt;
  });
  gpu.memory_bytes = std::numeric_limits<std::size_t>::max();
  return validate_attention_on(given.q, given.k, given.v, given.out, given.options, &gpu);
}

AttentionOperands AttentionTensors::host_operands() const {
  Arguments given = arguments(&TrialTensor::host_view);
  given.options.sm_limit.reset();
  return validate_attention(given.q, given.k, given.v, given.out, given.options, nullptr);
}

void AttentionTensors::fill() {
  const auto fill_role = [&](Role role, const Contents& contents = {}) {
    if (tensors_[role]) tensors_[role]->fill(contents);
  };
  fill_role(cu_seqlens_q, [&](std::int64_t at) { return test_.cu_seqlens_q[at]; });
  fill_role(cu_seqlens_k, [&](std::int64_t at) { return test_.cu_seqlens_k[at]; });
  fill_inputs();
  if (test_.mask) fill_role(mask, mask_contents(test_));
  fill_role(slopes, [values = Values(Fill::normal, test_.seed, 'a')](std::int64_t at) {
    return std::ldexp(values.scale_at(at), static_cast<int>(-1 - at * 3 % 8));
  });
  fill_role(sinks, [values = Values(Fill::normal, test_.seed, 's')](std::int64_t head) {
    return head == 1 ? reference::hidden_score : head == 2 ? 20 : 4 + values.at(head);
  });
  fill_role(out);
  fill_role(lse);
}

void AttentionTensors::fill_inputs() {
  const Inputs inputs(test_, host_operands());
  for (const Role role : {q, k, v}) {
    if (!tensors_[role]) continue;
    tensors_[role]->fill([&, role, shape = tensors_[role]->host_view().shape](std::int64_t at) {
      const std::int64_t line = at / shape[-1];
      const std::int64_t dim = at % shape[-1];
      const std::int64_t token = line / shape[-2] % shape[-3];
      const std::int64_t past_q = line % shape[-2] - test_.heads;
      const Role part = !test_.fused_qkv || past_q < 0 ? role : past_q < test_.kv_heads ? k : v;
      return part == q ? inputs.q(token, dim, at) : part == k ? inputs.k(token, dim, at) : inputs.v(token, dim, at);
    });
  }
}

void AttentionTensors::mirror(const AttentionTensors& other) {
  for (int role = 0; role < roles; ++role) {
    if (tensors_[role]) tensors_[role]->mirror(*other.tensors_[role]);
  }
}

}  // namespace tilery
