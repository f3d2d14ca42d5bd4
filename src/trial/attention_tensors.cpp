#include "trial/attention_tensors.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/text.h"
#include "ops/attention_types.h"
#include "ops/attention_validate.h"
#include "reference/attention_scores.h"
#include "reference/attention_tokens.h"
#include "trial/attention_contents.h"
#include "trial/case_problem.h"
#include "trial/gemm_tensors.h"

namespace tilery {
namespace {

constexpr std::string_view scaled_tensors = "qkvo";  // In the order of their roles.

DType cache_type(const AttentionCase& test) { return test.kv_type.value_or(test.type); }
DType result_type(const AttentionCase& test) { return test.out_type.value_or(default_result_type(test.type)); }

DType new_type(const AttentionCase& test) {
  return test.cache->new_type.value_or(size_bytes(test.type) > 1 ? test.type : cache_type(test));
}

bool has_scale(const AttentionCase& test, char tensor) {
  // Tokens that a latent cache quantizes have one scale, that of k.
  if (tensor == 'v' && test.latent && test.cache && test.cache->new_tokens > 0 && size_bytes(new_type(test)) > 1)
    return false;
  const DType type = tensor == 'q' ? test.type : tensor == 'o' ? result_type(test) : cache_type(test);
  return test.scales != HeadScales::none && size_bytes(type) == 1;
}

/// Of (batch, seq, heads, dim).
Layout lay_out_tokens(DType type, const Dims& shape, bool is_packed, const Storage& storage) {
  return lay_out(type, is_packed ? Dims{shape[1], shape[2], shape[3]} : shape, storage);
}

void check_case(const AttentionCase& test) {
  const std::int64_t v_dim = test.v_dim.value_or(test.dim);
  const TrialCache none;
  const TrialCache& cache = test.cache ? *test.cache : none;
  if (std::min({test.batch, test.seq_q, test.seq_kv, test.heads, test.kv_heads, test.dim, v_dim, cache.page_size,
                cache.new_tokens}) < 0)
    refuse("attention: a size of the trial is negative.");
  if (test.fused_qkv && (test.seq_q != test.seq_kv || v_dim != test.dim || test.shares_kv || test.cache ||
                         test.latent || cache_type(test) != test.type))
    refuse("attention: a fused QKV needs the same type, batch, tokens and head size in all three, and no cache.");
  if (test.latent && v_dim > test.dim)
    refuse("attention: a latent `v` of ", v_dim, " columns does not fit in the ", test.dim,
           " of `k`. Make it narrower.");
  if (test.shares_kv && test.is_paged()) refuse("attention: each sequence of a trial has pages of its own.");
  if (cache.rotary != TrialRotary::none && cache.new_tokens == 0)
    refuse("attention: rotary embedding turns new tokens, but the trial has none. Append at least one.");
  if (test.cache && std::max({test.seq_kv, cache.page_size, cache.new_tokens, test.sequences()}) > max_attention_tokens)
    refuse("attention: a size of the trial's cache is above ", max_attention_tokens, ". Choose smaller sizes.");
}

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

AttentionTensors::Layouts AttentionTensors::layouts(const AttentionCase& test) {
  check_case(test);
  const std::int64_t v_dim = test.v_dim.value_or(test.dim);
  const auto queries = [&](DType type, std::int64_t heads, std::int64_t dim, const Storage& storage) {
    return lay_out_tokens(type, {test.batch, test.seq_q, heads, dim}, test.is_packed(), storage);
  };
  const auto keys = [&](std::int64_t dim, const Storage& storage) {
    if (test.is_paged())
      return lay_out(cache_type(test), {page_count(test), test.cache->page_size, test.kv_heads, dim}, storage);
    return lay_out_tokens(cache_type(test), {test.shares_kv ? 1 : test.sequences(), test.seq_kv, test.kv_heads, dim},
                          !test.cu_seqlens_k.empty(), storage);
  };
  const auto vector = [&](DType type, const Dims& shape) { return lay_out(type, shape, test.vectors); };

  Layouts all;
  all[q] = queries(test.type, test.heads + (test.fused_qkv ? 2 * test.kv_heads : 0), test.dim, test.q);
  if (!test.fused_qkv) all[k] = keys(test.dim, test.k);
  if (!test.fused_qkv && !test.latent) all[v] = keys(v_dim, test.v);
  all[out] = queries(result_type(test), test.heads, v_dim, test.out);
  if (test.has_lse)
    all[lse] = vector(fp32, test.is_packed() ? Dims{test.heads, test.seq_q} : Dims{test.batch, test.heads, test.seq_q});
  if (test.mask) all[mask] = lay_out(test.mask->type, mask_shape(test), test.mask->storage);
  if (test.slopes != Slopes::none)
    all[slopes] = vector(fp32, test.slopes == Slopes::per_head ? Dims{test.heads} : Dims{test.sequences(), test.heads});
  if (test.sinks) all[sinks] = vector(*test.sinks, {test.heads});
  if (test.is_packed()) all[cu_seqlens_q] = vector(DType::int32, {std::ssize(test.cu_seqlens_q)});
  if (!test.cu_seqlens_k.empty()) all[cu_seqlens_k] = vector(DType::int32, {std::ssize(test.cu_seqlens_k)});
  if (test.cache) lay_out_cache(test, all);
  lay_out_scales(test, all);
  return all;
}

void AttentionTensors::lay_out_cache(const AttentionCase& test, Layouts& all) {
  const TrialCache& cache = *test.cache;
  const auto integers = [&](const Dims& shape) { return lay_out(DType::int32, shape, test.vectors); };
  if (!cache.lengths.empty() && !cache.has_one_length) all[lengths] = integers({std::ssize(cache.lengths)});
  if (test.is_paged()) all[page_table] = integers({test.sequences(), test.capacity() / cache.page_size});
  if (cache.new_tokens == 0) return;

  const DType type = new_type(test);
  const auto tokens = [&](std::int64_t dim) {
    const std::int64_t count = test.is_packed() ? test.all_new_tokens() : cache.new_tokens;
    return lay_out_tokens(type, {test.batch, count, test.kv_heads, dim}, test.is_packed(), cache.new_storage);
  };
  all[new_k] = tokens(test.dim);
  if (!test.latent) all[new_v] = tokens(test.v_dim.value_or(test.dim));
  if (!cache.cu_seqlens_new.empty()) all[cu_seqlens_new] = integers({std::ssize(cache.cu_seqlens_new)});
  if (cache.rotary == TrialRotary::none) return;
  const Dims table{cache.rotary_positions.value_or(test.capacity() + test.seq_q),
                   cache.rotary_pairs.value_or(test.dim / 2)};
  all[cos] = all[sin] =
      lay_out(cache.rotary_type.value_or(size_bytes(test.type) > 1 ? test.type : fp32), table, test.vectors);
}

void AttentionTensors::lay_out_scales(const AttentionCase& test, Layouts& all) {
  for (int role = q_scale; role <= out_scale; ++role) {
    const char tensor = scaled_tensors[role - q_scale];
    if (!has_scale(test, tensor) || test.scales == HeadScales::number) continue;
    const std::int64_t heads = tensor == 'k' || tensor == 'v' ? test.kv_heads : test.heads;
    const Dims shape = test.scales == HeadScales::tensor     ? Dims{}
                       : test.scales == HeadScales::per_head ? Dims{heads}
                                                             : Dims{test.sequences(), test.kv_heads};
    all[role] = lay_out(fp32, shape, test.vectors);
  }
}

AttentionOptions AttentionTensors::options(const AttentionCase& test, const Views& view) {
  const auto scale = [&](Role role) -> std::optional<HeadScale> {
    const char tensor = scaled_tensors[role - q_scale];
    if (!has_scale(test, tensor)) return std::nullopt;
    if (test.scales == HeadScales::number) return static_cast<float>(scale_contents(test, tensor)(0));
    return *view(role);
  };
  AttentionOptions all = test.options;
  all.lse = view(lse);
  all.mask = view(mask);
  all.alibi_slopes = view(slopes);
  all.sinks = view(sinks);
  all.cu_seqlens_q = view(cu_seqlens_q);
  all.cu_seqlens_k = view(test.cu_seqlens_k == test.cu_seqlens_q ? cu_seqlens_q : cu_seqlens_k);
  all.cache_seqlens = view(lengths);
  if (test.cache && test.cache->has_one_length) all.cache_seqlens = std::int64_t{test.cache->lengths.at(0)};
  all.page_table = view(page_table);
  all.new_k = view(new_k);
  all.new_v = view(new_v);
  all.cu_seqlens_new = view(cu_seqlens_new);
  if (view(cos)) all.rotary = {*view(cos), *view(sin), test.cache->rotary == TrialRotary::interleaved};
  all.q_scale = scale(q_scale);
  all.k_scale = scale(k_scale);
  all.v_scale = scale(v_scale);
  all.out_scale = scale(out_scale);
  return all;
}

AttentionTensors::Arguments AttentionTensors::arguments(const AttentionCase& test, const Views& view) {
  const auto of_keys = [&](Role role, std::int64_t first_fused_head) {
    if (test.fused_qkv) return head_range(*view(q), first_fused_head, test.kv_heads);
    TensorView own = *view(test.latent ? k : role);
    if (role == v) own.shape[-1] = test.v_dim.value_or(test.dim);
    if (test.shares_kv && test.cu_seqlens_k.empty()) own.shape[0] = test.sequences(), own.strides[0] = 0;
    return own;
  };
  return {head_range(*view(q), 0, test.heads), of_keys(k, test.heads), of_keys(v, test.heads + test.kv_heads),
          *view(out), options(test, view)};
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

AttentionOperands AttentionTensors::host_operands() const { return on_cpu(arguments(&TrialTensor::host_view)); }

AttentionOperands AttentionTensors::on_cpu(Arguments given) {
  given.options.sm_limit.reset();
  given.options.kernel.reset();
  return validate_attention(given.q, given.k, given.v, given.out, given.options, nullptr);
}

void AttentionTensors::fill() {
  const auto fill_role = [&](Role role, const Contents& contents = {}) {
    if (tensors_[role]) tensors_[role]->fill(contents);
  };
  fill_role(cu_seqlens_q, [&](std::int64_t at) { return test_.cu_seqlens_q[at]; });
  fill_role(cu_seqlens_k, [&](std::int64_t at) { return test_.cu_seqlens_k[at]; });
  fill_role(cu_seqlens_new, [&](std::int64_t at) { return test_.cache->cu_seqlens_new[at]; });
  fill_role(lengths, [&](std::int64_t at) { return test_.cache->lengths[at]; });
  if (test_.is_paged()) fill_role(page_table, page_table_contents(test_, host_operands()));
  fill_inputs();
  fill_role(cos, rotary_contents(test_, /*is_sine=*/false));
  fill_role(sin, rotary_contents(test_, /*is_sine=*/true));
  for (const Role role : {q_scale, k_scale, v_scale, out_scale})
    fill_role(role, scale_contents(test_, scaled_tensors[role - q_scale]));
  if (test_.mask) fill_role(mask, mask_contents(test_));
  fill_role(slopes, [values = Values(Fill::normal, test_.seed, 'a')](std::int64_t at) {
    return std::ldexp(values.scale_at(at), static_cast<int>(-1 - at * 3 % 8));
  });
  fill_role(sinks, [values = Values(Fill::normal, test_.seed, 's')](std::int64_t head) {
    return head == 1 ? reference::hidden_score : head == 2 ? 20 : 4 + values.at(head);
  });
  fill_role(out);
  fill_role(lse);
  if (tensors_[new_k]) append_expected();
}

void AttentionTensors::fill_inputs() {
  const AttentionInputs inputs(test_, host_operands());
  for (const auto& [role, own_element] : {std::pair(q, &AttentionInputs::q),
                                          {k, &AttentionInputs::k},
                                          {v, &AttentionInputs::v},
                                          {new_k, &AttentionInputs::new_k},
                                          {new_v, &AttentionInputs::new_v}}) {
    if (!tensors_[role]) continue;
    tensors_[role]->fill([&, own = own_element, shape = tensors_[role]->host_view().shape](std::int64_t at) {
      const std::int64_t line = at / shape[-1];
      const std::int64_t past_q = test_.fused_qkv ? line % shape[-2] - test_.heads : -1;
      const auto element = past_q < 0 ? own : past_q < test_.kv_heads ? &AttentionInputs::k : &AttentionInputs::v;
      return (inputs.*element)(line / shape[-2], at % shape[-1], at);
    });
  }
}

void AttentionTensors::append_expected() {
  const Layouts all = layouts(test_);
  for (const Role role : {k, v}) {
    if (all[role]) expected_[role].emplace(*all[role], Device::cpu(), nullptr).copy_on_host(*tensors_[role]);
  }
  reference::append(on_cpu(arguments(test_, [&](Role role) {
    const std::optional<TrialTensor>& tensor = expected_[role] ? expected_[role] : tensors_[role];
    return tensor ? std::optional(tensor->host_view()) : std::nullopt;
  })));
}

std::int64_t AttentionTensors::fetch_cache() {
  if (!tensors_[new_k]) return 0;
  std::int64_t wrong = 0;
  // If the call changed q or the lengths, the checker now expects another result.
  for (const Role role : {q, k, v, lengths}) {
    if (tensors_[role]) tensors_[role]->fetch();
    if (expected_[role]) wrong += tensors_[role]->differences(*expected_[role]);
  }
  return wrong;
}

void AttentionTensors::mirror(const AttentionTensors& other) {
  for (int role = 0; role < roles; ++role) {
    if (tensors_[role]) tensors_[role]->mirror(*other.tensors_[role]);
  }
}

}  // namespace tilery
