#include "ops/merge_attention.h"

#include <algorithm>

#include "ops/attention_arguments.h"
#include "ops/gemm_validate.h"
#include "ops/gpu_merge.h"
#include "ops/renaming.h"
#include "reference/merge_attention.h"

namespace tilery {
namespace {

using namespace attention_arguments;

constexpr std::string_view operation = "merge_attention";
constexpr std::int64_t max_gpu_rows = 1 << 30;

bool is_same_view(const TensorView& first, const TensorView& second) {
  return first.dtype == second.dtype && first.shape == second.shape && is_first_columns(first, second);
}

void check_for_gpu(const Argument& out_a) {
  const Dims& shape = out_a.view.shape;
  double rows = 1;
  for (int axis = 0; axis < shape.size() - 1; ++axis) rows *= static_cast<double>(shape[axis]);
  if (rows <= max_gpu_rows) return;
  refuse(operation, ": ", out_a, " has ", rows, " rows, counting each head of each token, but a GPU takes at most ",
         max_gpu_rows, ". Split the problem.");
}

MergeOperands validate(const PartialAttention& a, const PartialAttention& b, const PartialAttention& merged,
                       Stream stream, const Driver* driver) {
  check_merge_parts(a, b);
  const Argument out{operation, "out", merged.out};
  const Argument lse{operation, "lse", merged.lse};
  const std::array<Argument, 4> inputs{{{operation, "out_a", a.out},
                                        {operation, "out_b", b.out},
                                        {operation, "lse_a", a.lse},
                                        {operation, "lse_b", b.lse}}};
  check_type_and_shape(out, a.out.dtype, a.out.shape);
  check_type_and_shape(lse, fp32, a.lse.shape);
  check_stream(operation, stream, driver != nullptr);
  if (driver != nullptr) check_for_gpu(inputs[0]);
  const auto check_place = [&](const Argument& tensor) {
    check_same_device(tensor, inputs[0]);
    if (driver != nullptr) validate_tensor_for_gpu(tensor, {}, driver->gpu());
  };
  std::ranges::for_each(inputs, check_place);
  for (const Argument& result : {out, lse}) {
    check_place(result);
    check_written(result);
    for (const Argument& input : inputs) {
      if (!is_same_view(result.view, input.view)) check_apart(result, input, input.view.rank() == result.view.rank());
    }
  }
  check_apart(lse, out);

  const auto of = [&](const TensorView& view) { return batched(view, a.out.rank() == 3); };
  return {.out = {of(a.out), of(b.out), of(merged.out)}, .lse = {of(a.lse), of(b.lse), of(merged.lse)}};
}

}  // namespace

void check_merge_parts(const PartialAttention& a, const PartialAttention& b) {
  const Argument out_a{operation, "out_a", a.out};
  check_view(out_a);
  if (a.out.dtype > fp64)
    refuse(operation, ": ", out_a, " must be bf16, fp16 or fp32, or on the CPU also fp64. Convert it.");
  if (a.out.rank() != 3 && a.out.rank() != 4)
    refuse(operation, ": ", out_a, " must be [batch, seq, heads, dim] or [tokens, heads, dim]. Reshape it.");
  if (a.out.shape[dim_axis] == 0) refuse(operation, ": ", out_a, " has a head size of 0, but it must be at least 1.");
  check_type_and_shape({operation, "out_b", b.out}, a.out.dtype, a.out.shape);
  check_type_and_shape({operation, "lse_a", a.lse}, fp32, lse_shape(a.out.shape));
  check_type_and_shape({operation, "lse_b", b.lse}, fp32, a.lse.shape);
}

void merge_attention(const PartialAttention& a, const PartialAttention& b, const PartialAttention& merged,
                     Stream stream) {
  renamed({operation}, [&] {
    const std::shared_ptr<Driver> driver = driver_for(a.out.device);
    const MergeOperands operands = validate(a, b, merged, stream, driver.get());
    if (merged.out.empty()) return;
    if (driver) {
      merge_on_gpu(driver, operands, stream);
    } else {
      reference::merge_attention(operands);
    }
  });
}

}  // namespace tilery
