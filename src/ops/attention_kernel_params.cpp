#include "ops/attention_kernel_params.h"

#include <algorithm>
#include <limits>

#include "ops/head_params.h"
#include "plan/gemm_layout.h"

namespace tilery {
namespace {

struct InputSpec {
  const TensorView& view;
  bool packed;
  HeadForm form;
  int box_rows;  // None, if the kernel loads no boxes of it.
  std::optional<RowSteps> steps;
};

/// No box reaches into an input that has no elements. Its map still needs an address that is `mapped`.
HeadInput head_input(Driver& driver, const InputSpec& spec, void* mapped) {
  const TensorView& view = spec.view;
  HeadInput input{.rows = head_tensor(view, spec.packed),
                  .steps = spec.steps.value_or(RowSteps{}),
                  .columns = static_cast<int>(view.shape[3])};
  if (spec.box_rows == 0) return input;
  const auto size = [&](int axis) { return static_cast<u64>(std::max<std::int64_t>(view.shape[axis], 1)); };
  const auto stride = [&](int axis) { return static_cast<u64>(stride_bytes(view, axis)); };
  const int origin_axis = spec.packed ? 2 : 0;
  const int bytes = size_bytes(view.dtype);
  void* const aligned = static_cast<char*>(mapped) - reinterpret_cast<std::uintptr_t>(mapped) % tma_alignment_bytes;
  input.map =
      driver.encode({.base = view.empty() ? aligned : view.data,
                     .element_bytes = bytes,
                     .rank = 4,
                     .sizes = {size(3), size(2), size(1), size(origin_axis)},
                     .stride_bytes = {stride(2), stride(1), stride(origin_axis)},
                     .box = {static_cast<u32>(spec.form.box_bytes() / bytes), static_cast<u32>(spec.box_rows), 1, 1},
                     .swizzle_bytes = panel_row_bytes,
                     .fetch_bytes = spec.form.stored_bytes() % 256 == 0 ? 256 : 128});
  return input;
}

SequenceParams sequence_params(const AttentionOperands& call) {
  const bool bounds_are_new = call.cu_seqlens_new.has_value();
  const std::int64_t new_keys = call.new_k ? call.new_k->shape[1] : 0;
  const std::int64_t keys = bounds_are_new           ? new_keys
                            : call.has_packed_keys() ? call.k.shape[1]
                            : call.cu_seqlens_k      ? max_attention_tokens
                                                     : most_keys(call);
  return {.count = static_cast<u32>(call.sequences()),
          .queries = static_cast<int>(call.q.shape[1]),
          .keys = static_cast<int>(keys),
          .q_bounds = strided_vector(call.cu_seqlens_q),
          .kv_bounds = strided_vector(bounds_are_new ? call.cu_seqlens_new : call.cu_seqlens_k),
          .cache = cache_params(call),
          .new_keys = static_cast<int>(new_keys),
          .bounds_are_new = bounds_are_new};
}

}  // namespace

AttentionParams attention_params(Driver& driver, const AttentionOperands& operands, const AttentionPlan& plan,
                                 const std::array<TensorView, 3>& inputs, u32* tickets) {
  constexpr float most = std::numeric_limits<float>::max();  // Infinity would make NaN of a score of 0.
  const AttentionConfig& c = plan.config;
  const AttentionOrder& order = plan.order;
  const auto& [q, k, v] = inputs;
  const int q_box_rows = c.portable() || c.serves ? 0 : c.group_rows;
  const int kv_box_rows = c.portable() || c.gathers() ? 0 : c.has_pages() ? page_box_rows : c.tile_keys;
  const bool packed_keys = operands.has_packed_keys();
  return {
      .q = head_input(driver, {q, operands.cu_seqlens_q.has_value(), c.q_form(), q_box_rows, row_steps(q, 2, 1)},
                      tickets),
      .k = head_input(driver, {k, packed_keys, c.k_form(), kv_box_rows, row_steps(k, 0, 2)}, tickets),
      .v = head_input(driver, {v, packed_keys, c.v_form(), c.latent ? 0 : kv_box_rows, row_steps(v, 0, 2)}, tickets),
      .order = order,
      .sequences = sequence_params(operands),
      .ctas = plan.ctas,
      .tickets = tickets,
      .scale = operands.scale,
      .softcap = operands.softcap,
      .scale_over_softcap = operands.softcap > 0 ? std::clamp(operands.scale / operands.softcap, -most, most) : 0,
      .result = result_params(operands),
      .mask = head_tensor(operands.mask),
      .slopes = head_tensor(operands.alibi_slopes),
      .q_scale = scale_params(operands.q_scale, operands),
      .k_scale = scale_params(operands.k_scale, operands),
      .v_scale = scale_params(operands.v_scale, operands),
      .out_scale = scale_params(operands.out_scale, operands),
      .pages = page_params(operands),
      .reads_keys_once = order.tiles_per_kv_head(static_cast<int>(mean_queries(operands))) == 1,
      .cuts = plan.cuts.kind,
      .slots = plan.cuts.slots};
}

}  // namespace tilery
