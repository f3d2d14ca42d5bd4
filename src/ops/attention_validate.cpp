#include "ops/attention_validate.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base.h"
#include "ops/attention_arguments.h"
#include "ops/attention_cache.h"
#include "ops/attention_types.h"
#include "ops/gemm_validate.h"
#include "plan/attention_plan.h"

namespace tilery {
namespace {

using namespace attention_arguments;

constexpr std::int64_t fewest_tile_queries = 64;
constexpr std::int64_t max_tiles = 1 << 30;

bool has_packed_keys(const AttentionOptions& options) { return options.cu_seqlens_k && !options.page_table; }

void check_boundaries(const AttentionOptions& options) {
  if (options.cu_seqlens_k && !options.cu_seqlens_q)
    refuse(
        "attention: `cu_seqlens_k` is given without `cu_seqlens_q`. Pass both, which may be the same tensor, or "
        "neither.");
  if (!options.cu_seqlens_q) return;
  if (!options.cu_seqlens_k && !options.cache_seqlens && !options.page_table) {
    refuse("attention: `cu_seqlens_q` is given without `cu_seqlens_k`. Pass both, which may be the same tensor, or ",
           "describe a cache with `cache_seqlens` or `page_table`.");
  }
  const Argument of_q = argument("cu_seqlens_q", *options.cu_seqlens_q);
  const Argument of_k = options.cu_seqlens_k ? argument("cu_seqlens_k", *options.cu_seqlens_k) : of_q;
  for (const Argument& given : {of_q, of_k}) {
    check_int32(given);
    if (given.view.rank() != 1 || given.view.empty())
      refuse("attention: ", given, " must be a vector. List where each sequence begins, and then where the last ends.");
  }
  if (of_q.view.shape != of_k.view.shape)
    refuse("attention: ", of_q, " and ", of_k, " differ in length. Give each one entry more than there are sequences.");
  if (options.mask) {
    refuse("attention: `mask` is given with `cu_seqlens_q`, but packed sequences take no mask. Pad them into a batch, ",
           "or use `causal` and `window`.");
  }
}

void check_axes(const Argument& input, bool is_packed) {
  const TensorView& view = input.view;
  if (is_packed && view.rank() != 3) {
    refuse("attention: ", input, " must be [tokens, heads, dim], since `cu_seqlens_", input.name == "q" ? 'q' : 'k',
           "` is given. Reshape it.");
  }
  if (!is_packed && view.rank() != 4) {
    refuse("attention: ", input, " must be [batch, seq, heads, dim]. Reshape it",
           view.rank() == 3 ? ", or pass `cu_seqlens_q` and `cu_seqlens_k` if it holds packed sequences." : ".");
  }
  if (view.shape[dim_axis] == 0) refuse("attention: ", input, " has a head size of 0, but it must be at least 1.");
  if (view.shape[seq_axis] > max_attention_tokens) {
    refuse("attention: ", input, " has ", view.shape[seq_axis], " tokens, but at most ", max_attention_tokens,
           " are supported. Split the problem.");
  }
}

/// Of k or v.
void check_key_axes(const Argument& input, const Argument& q, const Argument& k, const AttentionOptions& options) {
  if (options.page_table && input.view.rank() != 4)
    refuse("attention: ", input, " must be [pages, page size, heads, dim], since `page_table` is given. Reshape it.");
  check_axes(input, has_packed_keys(options));
  const std::int64_t first_size = input.view.shape[0];
  if (options.page_table) {
    if (first_size != k.view.shape[0])
      refuse("attention: ", k, " and ", input, " must have the same number of pages. Pass a value for each key.");
  } else if (!options.cu_seqlens_q) {
    if (first_size == q.view.shape[0]) return;
    refuse("attention: ", q, " and ", input,
           " have different batch sizes. To share one among the batch, expand it, which takes no copy.");
  } else if (!options.cu_seqlens_k && first_size != options.cu_seqlens_q->shape[0] - 1) {
    refuse("attention: ", input, " must have a batch of ", options.cu_seqlens_q->shape[0] - 1,
           ", one for each sequence of `cu_seqlens_q`. Slice the cache, or pass `page_table`.");
  }
}

void check_heads(const Argument& q, const Argument& k, const Argument& v) {
  if (q.view.shape[dim_axis] != k.view.shape[dim_axis])
    refuse("attention: ", q, " and ", k, " have different head sizes. Only that of `v` may differ.");
  if (k.view.shape[seq_axis] != v.view.shape[seq_axis] || k.view.shape[head_axis] != v.view.shape[head_axis])
    refuse("attention: ", k, " and ", v, " must have the same tokens and heads. Pass a value for each key.");
  const std::int64_t heads = q.view.shape[head_axis];
  const std::int64_t kv_heads = k.view.shape[head_axis];
  if (kv_heads == 0 ? heads != 0 : heads % kv_heads != 0) {
    refuse("attention: ", q, " has ", heads, " heads, which must be a multiple of the ", kv_heads, " of ", k,
           ". Pick counts that divide or, if the heads come before the tokens, transpose, which takes no copy.");
  }
}

void check_result(const Argument& result, DType dtype, const Dims& shape) {
  check_type_and_shape(result, dtype, shape);
  check_written(result);
}

TensorView checked_mask(const Argument& mask, const Dims& scores) {
  if (mask.view.dtype != DType::boolean && mask.view.dtype > fp64)
    refuse("attention: ", mask, " must be bool, where true attends, or bf16, fp16 or fp32, to be added. Convert it.");
  check_mask_view(mask);
  if (const std::optional<TensorView> view = broadcast(mask.view, scores)) return *view;
  refuse("attention: ", mask, " does not broadcast to [batch, heads, seq_q, seq_kv], which is ", scores,
         ". Give each axis that size or 1, counting from the last.");
}

TensorView checked_slopes(const Argument& slopes, std::int64_t sequences, std::int64_t heads) {
  check_view(slopes);
  if (slopes.view.dtype != fp32) refuse("attention: ", slopes, " must be fp32. Convert it.");
  const std::optional<TensorView> view = broadcast(slopes.view, {sequences, heads});
  if (view && slopes.view.rank() > 0 && slopes.view.shape[-1] == heads) return *view;
  refuse("attention: ", slopes, " must have the shape ", Dims{heads}, " or ", Dims{sequences, heads},
         ". Pass a slope for each head of `q`.");
}

void check_sinks(const Argument& sinks, std::int64_t heads) {
  check_view(sinks);
  if (sinks.view.dtype > fp64) refuse("attention: ", sinks, " must be bf16, fp16 or fp32. Convert it.");
  if (sinks.view.shape != Dims{heads})
    refuse("attention: ", sinks, " must have the shape ", Dims{heads}, ". Pass a score for each head of `q`.");
}

int checked_side(std::string_view side, std::optional<std::int64_t> keys) {
  if (keys && *keys < 0) {
    refuse("attention: the ", side, " side of `window` is ", *keys,
           ", but must be at least 0. Leave it unset for no limit.");
  }
  return static_cast<int>(std::min(keys.value_or(max_attention_tokens), max_attention_tokens));
}

void set_numbers(AttentionOperands& operands, const AttentionOptions& options) {
  operands.scale = options.scale.value_or(static_cast<float>(1 / std::sqrt(operands.q.shape[dim_axis])));
  if (!std::isfinite(operands.scale))
    refuse("attention: `scale` is ", operands.scale, ", but must be finite. Leave it unset for 1 / sqrt(dim).");
  operands.softcap = options.softcap.value_or(0);
  if (operands.softcap != 0 && (operands.softcap < 0 || !std::isnormal(operands.softcap))) {
    refuse("attention: `softcap` is ", operands.softcap, ", but must be finite and at least ",
           std::numeric_limits<float>::min(), ". For no cap, pass 0 or leave it unset.");
  }
  if (options.causal > Causal::top_left) {
    refuse("attention: `causal` has the unknown code ", static_cast<int>(options.causal),
           ", but must be none, bottom_right or top_left.");
  }
  operands.left = checked_side("left", options.window.left);
  operands.right = checked_side("right", options.window.right);
  if (options.causal != Causal::none) operands.right = 0;
  operands.top_left = options.causal == Causal::top_left;
  // The host does not know the lengths, so one sequence may hold all packed keys, or fill its cache.
  const auto keys_seen = std::min<std::int64_t>(operands.capacity(), operands.left + operands.right + 1);
  const DType values = operands.v.dtype;
  operands.fast_accumulate = options.fast_accumulate && !options.batch_invariant && keys_seen <= max_fp16_sum_keys &&
                             (values == fp16 || values == DType::e4m3 || values == DType::int8);
  operands.batch_invariant = options.batch_invariant;
  operands.sm_limit = options.sm_limit;
}

AttentionKernel checked_kernel(const std::optional<std::string>& name) {
  if (!name) return AttentionKernel::any;
  if (*name == "sm90_attention") return AttentionKernel::sm90;
  if (*name == "portable") return AttentionKernel::portable;
  refuse("attention: `kernel` is \"", *name, "\", but must be portable, sm90_attention, or unset.");
}

void check_for_gpu(const Argument& q, const Argument& v, const AttentionOperands& operands, Workspace workspace,
                   const GpuDescription& gpu) {
  if (size_bytes(q.view.dtype) > 2) {
    refuse("attention: ", q, ' ', is_for_gpu_words(q.view.device), ", where inputs must be ",
           gpu.target() >= 89 ? "bf16 or fp16, or have 8 bits" : alternatives(query_types(gpu.target())),
           ". Convert them, or use the CPU.");
  }
  for (const auto& [input, most] : {std::pair(&q, max_qk_dim), std::pair(&v, max_v_dim)}) {
    if (input->view.shape[dim_axis] <= most) continue;
    refuse("attention: ", *input, " has a head size of ", input->view.shape[dim_axis], ", but a GPU takes at most ",
           most, ". Check that the last axis holds one head, or use the CPU.");
  }
  // Packed sequences share their tokens, and each may add one tile that is not full.
  const auto whole = static_cast<double>(ceil_div<std::int64_t>(q.view.shape[seq_axis], fewest_tile_queries));
  const auto sequences = static_cast<double>(operands.sequences());
  const double tiles =
      (operands.cu_seqlens_q ? whole + sequences : whole * sequences) * static_cast<double>(q.view.shape[head_axis]);
  if (tiles > max_tiles) {
    refuse("attention: ", q, " in ", operands.sequences(), " sequences makes ", tiles, " tiles of ",
           fewest_tile_queries, " queries, but a GPU takes at most ", max_tiles, ". Split the problem.");
  }
  if (operands.sm_limit && *operands.sm_limit < 1)
    refuse("attention: `sm_limit` is ", *operands.sm_limit, ", but must be at least 1. Raise it, or leave it unset.");
  check_workspace_address(workspace);
}

/// Calls `body(argument)` for each tensor of the options that is only read.
void for_each_read_option(const AttentionOptions& options, const auto& body) {
  for (const auto& [name, view] : {std::pair("mask", &options.mask),
                                   {"alibi_slopes", &options.alibi_slopes},
                                   {"sinks", &options.sinks},
                                   {"cu_seqlens_q", &options.cu_seqlens_q},
                                   {"cu_seqlens_k", &options.cu_seqlens_k},
                                   {"page_table", &options.page_table},
                                   {"new_k", &options.new_k},
                                   {"new_v", &options.new_v},
                                   {"cu_seqlens_new", &options.cu_seqlens_new}}) {
    if (*view) body(argument(name, **view));
  }
  const auto visit = [&](std::string_view name, const auto& given) {
    if (const TensorView* view = given ? std::get_if<TensorView>(&*given) : nullptr) body(argument(name, *view));
  };
  visit("cache_seqlens", options.cache_seqlens);
  visit("q_scale", options.q_scale);
  visit("k_scale", options.k_scale);
  visit("v_scale", options.v_scale);
  visit("out_scale", options.out_scale);
  if (!options.rotary) return;
  body(argument("rotary_cos", options.rotary->cos));
  body(argument("rotary_sin", options.rotary->sin));
}

void check_places(const Argument& q, const Argument& k, const Argument& v, const Argument& out,
                  const AttentionOptions& options, const GpuDescription* gpu) {
  const auto check_place = [&](const Argument& tensor) {
    check_same_device(tensor, q);
    if (gpu != nullptr) validate_tensor_for_gpu(tensor, options.workspace, *gpu);
  };
  const auto check_read = [&](const Argument& input) {
    check_place(input);
    check_apart(out, input);
    if (options.lse) check_apart(argument("lse", *options.lse), input);
  };
  for (const Argument& input : {q, k, v}) check_read(input);
  for_each_read_option(options, check_read);
  check_place(out);
  if (!options.lse) return;
  check_place(argument("lse", *options.lse));
  check_apart(argument("lse", *options.lse), out);
}

void check_written_cache(const Argument& q, const Argument& k, const Argument& v, const AttentionOptions& options) {
  for (const Argument& cache : {k, v}) {
    check_written(cache);
    check_apart(cache, q);
    for_each_read_option(options, [&](const Argument& input) { check_apart(cache, input); });
  }
  if (!is_first_columns(v.view, k.view)) check_apart(k, v);
}

}  // namespace

AttentionShapes attention_shapes(const TensorView& q, const TensorView& k, const TensorView& v,
                                 const AttentionOptions& options) {
  check_boundaries(options);
  const Argument queries = argument("q", q);
  const Argument keys = argument("k", k);
  const Argument values = argument("v", v);
  for (const Argument& input : {queries, keys, values}) check_view(input);
  check_input_types(queries, keys, values);
  check_axes(queries, options.cu_seqlens_q.has_value());
  for (const Argument& input : {keys, values}) check_key_axes(input, queries, keys, options);
  check_heads(queries, keys, values);
  AttentionShapes shapes{q.shape, lse_shape(q.shape), default_result_type(q.dtype)};
  shapes.out[dim_axis] = v.shape[dim_axis];
  return shapes;
}

AttentionOperands validate_attention(const TensorView& q, const TensorView& k, const TensorView& v,
                                     const TensorView& out, const AttentionOptions& options, const Driver* driver) {
  return validate_attention_on(q, k, v, out, options, driver != nullptr ? &driver->gpu() : nullptr);
}

AttentionOperands validate_attention_on(const TensorView& q, const TensorView& k, const TensorView& v,
                                        const TensorView& out, const AttentionOptions& options,
                                        const GpuDescription* gpu) {
  const AttentionShapes shapes = attention_shapes(q, k, v, options);
  check_view(argument("out", out));
  check_result_type(argument("out", out), argument("q", q));
  check_result(argument("out", out), out.dtype, shapes.out);
  if (options.lse) check_result(argument("lse", *options.lse), fp32, shapes.lse);

  const bool is_packed = options.cu_seqlens_q.has_value();
  AttentionOperands operands{.q = batched(q, is_packed),
                             .k = batched(k, has_packed_keys(options)),
                             .v = batched(v, has_packed_keys(options)),
                             .out = batched(out, is_packed),
                             .sinks = options.sinks,
                             .cu_seqlens_q = options.cu_seqlens_q,
                             .cu_seqlens_k = options.cu_seqlens_k};
  set_cache(operands, options);
  set_scales(operands, options);
  const std::int64_t heads = q.shape[head_axis];
  if (options.lse) operands.lse = batched(*options.lse, is_packed);
  if (options.mask)
    operands.mask = checked_mask(argument("mask", *options.mask), {q.shape[0], heads, q.shape[1], operands.capacity()});
  if (options.alibi_slopes)
    operands.alibi_slopes =
        checked_slopes(argument("alibi_slopes", *options.alibi_slopes), operands.sequences(), heads);
  if (options.sinks) check_sinks(argument("sinks", *options.sinks), heads);
  set_numbers(operands, options);

  if (gpu != nullptr) {
    check_for_gpu(argument("q", q), argument("v", v), operands, options.workspace, *gpu);
    operands.kernel = checked_kernel(options.kernel);
  } else {
    validate_gemm_for_cpu({.stream = options.stream, .workspace = options.workspace},
                          {.kernel = options.kernel, .sm_limit = options.sm_limit});
  }
  check_places(argument("q", q), argument("k", k), argument("v", v), argument("out", out), options, gpu);
  if (options.new_k) check_written_cache(argument("q", q), argument("k", k), argument("v", v), options);
  return operands;
}

}  // namespace tilery
