#include "ops/gpu_attention.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "ops/arena.h"
#include "ops/loaded_kernels.h"
#include "ops/memo.h"
#include "ops/repack_launch.h"
#include "plan/attention_kernels.h"
#include "plan/attention_plan.h"
#include "plan/sm90_kernels.h"

namespace tilery {
namespace {

TensorView heads_first(TensorView view) {
  std::swap(view.shape[1], view.shape[2]);
  std::swap(view.strides[1], view.strides[2]);
  return view;
}

/// A dense one with aligned rows, which is broadcast over batches and heads where the original is.
TensorView place_copy(const TensorView& view, Arena& arena) {
  TensorView copy = view;
  copy.strides[3] = 1;
  auto elements = round_up<std::int64_t>(view.shape[3], tma_alignment_bytes / sizeof(u16));
  for (int axis = 2; axis >= 0; --axis) {
    const bool broadcast = axis < 2 && view.strides[axis] == 0;
    copy.strides[axis] = broadcast ? 0 : elements;
    elements *= broadcast ? 1 : view.shape[axis];
  }
  copy.data = arena.take<u16>(elements);
  return copy;
}

const TensorView* pointer_to(const std::optional<TensorView>& view) { return view ? &*view : nullptr; }

/// All views here have their heads before their tokens.
class GpuAttention {
 public:
  GpuAttention(const std::shared_ptr<Driver>& driver, const AttentionOperands& operands)
      : driver_(driver), call_(operands), plan_(plan_attention(operands, driver->gpu())) {
    thread_local Memo<AttentionConfig, Kernel, 64> kernels;
    if (plan_.ctas == 0) return;
    kernel_ = kernels.get(driver, plan_.config, [&] { return driver->load(attention_source(plan_.config)); });
    Arena arena;
    for (std::size_t i = 0; i < plan_.repacks.size(); ++i) {
      if (plan_.repacks[i]) place_copy(input(i), arena);
    }
    workspace_bytes_ = arena.bytes();
    if (workspace_bytes_ > 0) repack_ = driver->load(repack_source(sizeof(u16)));
    driver->reserve_counters();
  }

  [[nodiscard]] std::size_t workspace_bytes() const { return workspace_bytes_; }
  [[nodiscard]] std::string describe() const { return plan_.describe(); }

  void run(void* workspace, Stream stream) const {
    if (plan_.ctas == 0) return;
    const std::array inputs{&call_.q,
                            &call_.k,
                            &call_.v,
                            pointer_to(call_.mask),
                            pointer_to(call_.alibi_slopes),
                            pointer_to(call_.sinks),
                            pointer_to(call_.cu_seqlens_q),
                            pointer_to(call_.cu_seqlens_k)};
    const std::array more_outputs{pointer_to(call_.lse)};
    AttentionParams params = scalar_params();
    params.tickets = driver_->counters(stream, 1);
    const LaunchQueue queue{*driver_,
                            stream,
                            {.inputs = inputs,
                             .output = &call_.out,
                             .workspace = {static_cast<std::byte*>(workspace), workspace_bytes_},
                             .counters = std::as_writable_bytes(std::span(params.tickets, 1)),
                             .more_outputs = more_outputs}};
    Arena arena(workspace);
    const AttentionConfig& c = plan_.config;
    params.q = map_of(staged(0, queue, arena), c.group_rows, params.tickets);
    params.k = map_of(staged(1, queue, arena), c.tile_keys, params.tickets);
    params.v = map_of(staged(2, queue, arena), c.tile_keys, params.tickets);
    queue.launch(kernel_,
                 {.ctas = plan_.ctas,
                  .threads = static_cast<u32>(c.threads()),
                  .shared_bytes = static_cast<u32>(c.shared_bytes())},
                 params);
  }

 private:
  [[nodiscard]] bool packed() const { return call_.cu_seqlens_q.has_value(); }

  [[nodiscard]] TensorView input(std::size_t index) const {
    return heads_first(index == 0 ? call_.q : index == 1 ? call_.k : call_.v);
  }

  /// The input, or a copy if TMA cannot address it.
  [[nodiscard]] TensorView staged(std::size_t index, const LaunchQueue& queue, Arena& arena) const {
    const TensorView view = input(index);
    if (!plan_.repacks[index]) return view;
    const TensorView copy = place_copy(view, arena);
    const RepackJob job{.from = matrix_batch(view), .to = matrix_batch(copy)};
    const RepackLaunch launch = repack_launch(std::span(&job, 1), batch_sizes(view));
    queue.launch(repack_, launch.shape, launch.params);
    return copy;
  }

  /// No box reaches into an input that has no elements. Its map still needs an address that is `mapped`.
  [[nodiscard]] TensorMap map_of(const TensorView& view, int box_rows, void* mapped) const {
    const auto size = [&](int axis) { return static_cast<u64>(std::max<std::int64_t>(view.shape[axis], 1)); };
    const auto stride = [&](int axis) { return static_cast<u64>(stride_bytes(view, axis)); };
    const int origin_axis = packed() ? 2 : 0;
    void* const aligned = static_cast<char*>(mapped) - reinterpret_cast<std::uintptr_t>(mapped) % tma_alignment_bytes;
    return driver_->encode({.base = view.empty() ? aligned : view.data,
                            .element_bytes = sizeof(u16),
                            .rank = 4,
                            .sizes = {size(3), size(2), size(1), size(origin_axis)},
                            .stride_bytes = {stride(2), stride(1), stride(origin_axis)},
                            .box = {AttentionConfig::panel_columns, static_cast<u32>(box_rows), 1, 1},
                            .swizzle_bytes = panel_row_bytes});
  }

  [[nodiscard]] HeadTensor head_tensor(const std::optional<TensorView>& view) const {
    if (!view) return {};
    const auto stride = [&](int axis) { return axis < view->rank() ? stride_bytes(*view, axis) : 0; };
    return {static_cast<char*>(view->data), stride(packed() && view->rank() > 2 ? 2 : 0), stride(1), stride(2),
            stride(3)};
  }

  [[nodiscard]] AttentionParams scalar_params() const {
    constexpr float most = std::numeric_limits<float>::max();  // Infinity would make NaN of a score of 0.
    return {.order = plan_.order,
            .sequences = {.count = static_cast<u32>(call_.sequences()),
                          .queries = static_cast<int>(call_.q.shape[1]),
                          .keys = static_cast<int>(call_.k.shape[1]),
                          .q_bounds = strided_vector(call_.cu_seqlens_q),
                          .kv_bounds = strided_vector(call_.cu_seqlens_k)},
            .ctas = plan_.ctas,
            .scale = call_.scale,
            .softcap = call_.softcap,
            .scale_over_softcap = call_.softcap > 0 ? std::clamp(call_.scale / call_.softcap, -most, most) : 0,
            .v_dim = static_cast<int>(call_.out.shape[3]),
            .out = head_tensor(heads_first(call_.out)),
            .lse = head_tensor(call_.lse),
            .mask = head_tensor(call_.mask),
            .slopes = head_tensor(call_.alibi_slopes),
            .sinks = strided_vector(call_.sinks),
            .sink_type = call_.sinks ? call_.sinks->dtype : fp32};
  }

  std::shared_ptr<Driver> driver_;
  const AttentionOperands& call_;
  AttentionPlan plan_;
  Kernel kernel_;
  Kernel repack_;
  std::size_t workspace_bytes_ = 0;
};

}  // namespace

GpuJob attention_job(const std::shared_ptr<Driver>& driver, const AttentionOperands& operands) {
  const auto planned = std::make_shared<const GpuAttention>(driver, operands);
  return {.workspace_bytes = planned->workspace_bytes(),
          .describe = [planned] { return planned->describe(); },
          .run = [planned](void* workspace, Stream stream) { planned->run(workspace, stream); }};
}

}  // namespace tilery
