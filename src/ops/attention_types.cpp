#include "ops/attention_types.h"

#include <cmath>

#include "base.h"
#include "ops/attention_arguments.h"

namespace tilery {
namespace {

using namespace attention_arguments;

bool has_8_bits(DType type) { return is_fp8(type) || type == DType::int8; }

/// `heads` is what it may have in place of one entry for each KV head.
ScaleOperand checked_scale(std::string_view name, const std::optional<HeadScale>& given, DType codes,
                           const AttentionOperands& operands, std::int64_t heads) {
  if (!given) return {};
  if (!has_8_bits(codes)) {
    refuse("attention: `", name, "` is given, but `", name.substr(0, name.find('_')), "` is ", codes,
           ", and only e4m3, e5m2 and int8 take a scale. Leave it unset.");
  }
  if (const float* value = std::get_if<float>(&*given)) {
    if (is_scale(*value)) return {.value = std::abs(*value)};  // Never -0.
    refuse("attention: `", name, "` is ", *value, ", but ", scale_rule);
  }
  const Argument scale = argument(name, std::get<TensorView>(*given));
  check_view(scale);
  if (scale.view.dtype != fp32) refuse("attention: ", scale, " must be fp32. Convert it.");
  const Dims per_kv_head{operands.sequences(), operands.k.shape[head_axis]};
  const Dims per_head{operands.sequences(), heads};
  for (const Dims& shape : {per_kv_head, per_head}) {
    if (const std::optional<TensorView> view = broadcast(scale.view, shape)) return {.tensor = view};
  }
  refuse("attention: ", scale, " does not broadcast to [batch, kv_heads], which is ", per_kv_head,
         per_head == per_kv_head ? "" : concat(", or to [batch, heads], which is ", per_head),
         ". Give each axis that size or 1, counting from the last.");
}

/// Only a GPU may be able to read a tensor, so two are the same only if they are the same memory.
bool is_same(const ScaleOperand& first, const ScaleOperand& second) {
  if (!first.tensor || !second.tensor) return !first.tensor && !second.tensor && first.value == second.value;
  return is_first_columns(*first.tensor, *second.tensor);
}

/// Keys and values are the same codes.
void share_latent_scales(AttentionOperands& operands, const AttentionOptions& options) {
  if (!options.k_scale) operands.k_scale = operands.v_scale;
  if (!options.v_scale) operands.v_scale = operands.k_scale;
  const bool quantizes = operands.new_k && !has_8_bits(operands.new_k->dtype);
  if (!quantizes || is_same(operands.k_scale, operands.v_scale)) return;
  refuse("attention: `k_scale` and `v_scale` are not the same number or the same tensor, but `v` is the first columns ",
         "of `k`, so `new_k` (", operands.new_k->dtype, ") is divided by one scale for both. Pass only `k_scale`.");
}

/// `subject` is the words before "must be".
void check_result_type(DType type, DType of_q, const auto&... subject) {
  const bool is_wide = size_bytes(of_q) > 2;
  if (type == of_q || (!is_wide && has_8_bits(type)) || (has_8_bits(of_q) && type <= fp16)) return;
  refuse("attention: ", subject..., " must be ", has_8_bits(of_q) ? "bf16, fp16" : concat(of_q),
         is_wide ? "" : ", e4m3, e5m2 or int8", ", since `q` is ", of_q, ". Ask for such a result.");
}

}  // namespace

void check_input_types(const Argument& q, const Argument& k, const Argument& v) {
  for (const Argument* input : {&q, &k, &v}) {
    if (input->view.dtype <= fp64 || has_8_bits(input->view.dtype)) continue;
    refuse("attention: ", *input,
           " must be bf16 or fp16, or e4m3, e5m2 or int8, or on the CPU also fp32 or fp64. Convert it.");
  }
  const DType of_q = q.view.dtype;
  const DType of_k = k.view.dtype;
  if (of_k != of_q && !(of_q <= fp16 && has_8_bits(of_k)) && !(is_fp8(of_q) && is_fp8(of_k))) {
    refuse("attention: ", q, " and ", k, " have different types. They may differ only if `q` has 16 bits and `k` has ",
           "8, or if both are FP8. Convert one of them.");
  }
  if (v.view.dtype != of_k) refuse("attention: ", k, " and ", v, " have different types. Convert one of them.");
}

DType default_result_type(DType q) { return has_8_bits(q) ? bf16 : q; }

void check_result_type(const Argument& out, const Argument& q) { check_result_type(out.view.dtype, q.view.dtype, out); }

void check_out_dtype(DType type, DType q) { check_result_type(type, q, "`out_dtype` is ", type, ", but"); }

void set_scales(AttentionOperands& operands, const AttentionOptions& options) {
  const std::int64_t heads = operands.q.shape[head_axis];
  const std::int64_t kv_heads = operands.k.shape[head_axis];
  operands.q_scale = checked_scale("q_scale", options.q_scale, operands.q.dtype, operands, heads);
  operands.k_scale = checked_scale("k_scale", options.k_scale, operands.k.dtype, operands, kv_heads);
  operands.v_scale = checked_scale("v_scale", options.v_scale, operands.v.dtype, operands, kv_heads);
  operands.out_scale = checked_scale("out_scale", options.out_scale, operands.out.dtype, operands, heads);
  if (operands.is_latent() && !operands.k.empty()) share_latent_scales(operands, options);
}

}  // namespace tilery
