#include "ops/gemm_validate.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <limits>
#include <utility>

#include "core/text.h"
#include "ops/check_view.h"
#include "ops/overlap.h"
#include "plan/gemm_layout.h"

namespace tilery {
namespace {

Argument named(std::string_view name, const TensorView& view) {
  return {.operation = "gemm", .name = name, .view = view};
}

/// Calls `visit` with each tensor that the call reads.
template <class Visit>
void for_each_input(const TensorView& a, const TensorView& b, const GemmOptions& options, Visit visit) {
  visit(named("a", a));
  visit(named("b", b));
  if (options.c) visit(named("c", *options.c));
  if (options.bias) visit(named("bias", *options.bias));
}

/// The size of an axis counted from the end, where missing axes have size 1.
std::int64_t size_or_one(const TensorView& view, int axis) { return view.rank() + axis >= 0 ? view.shape[axis] : 1; }

Dims batch_shape(const TensorView& a, const TensorView& b) {
  Dims batch;
  for (int axis = -std::max(a.rank(), b.rank()); axis < -2; ++axis) {
    const std::int64_t of_a = size_or_one(a, axis);
    const std::int64_t of_b = size_or_one(b, axis);
    if (of_a != of_b && of_a != 1 && of_b != 1) {
      refuse("gemm: the batch axes of ", named("a", a), " and ", named("b", b), " do not broadcast: ", of_a,
             " against ", of_b, ". Counted from the right, they must be equal or 1.");
    }
    batch.push_back(of_a == 1 ? of_b : of_a);
  }
  return batch;
}

Dims result_shape(const TensorView& a, const TensorView& b, Dims batch) {
  if (a.rank() > 1) batch.push_back(a.shape[-2]);
  if (b.rank() > 1) batch.push_back(b.shape[-1]);
  return batch;
}

void check_factors(const TensorView& a, const TensorView& b) {
  for (const Argument& factor : {named("a", a), named("b", b)}) {
    check_view(factor);
    if (factor.view.rank() == 0)
      refuse("gemm: ", factor, " is a scalar, but needs at least one axis. Scale by `alpha` instead.");
  }
  if (a.dtype != b.dtype)
    refuse("gemm: ", named("a", a), " and ", named("b", b), " have different types. Convert one of them.");
  const std::int64_t b_rows = b.shape[b.rank() > 1 ? -2 : -1];
  if (a.shape[-1] != b_rows) {
    refuse("gemm: ", named("a", a), " has ", a.shape[-1], " columns, but ", named("b", b), " has ", b_rows,
           " rows. They must be equal",
           a.shape[-1] == b.shape[-1] ? "; pass a weight of shape [N, K] transposed." : ".");
  }
}

/// The view as (batch..., rows, columns). It has an axis for the rows, or the columns, only where that flag is set.
TensorView as_matrices(const TensorView& view, const Dims& batch, std::int64_t rows, std::int64_t columns,
                       bool has_rows, bool has_columns) {
  TensorView result = view;
  result.shape = batch;
  result.shape.push_back(rows);
  result.shape.push_back(columns);
  result.strides = result.shape;
  int from = view.rank() - 1;
  for (int axis = -1; axis >= -result.rank(); --axis) {
    const bool present = from >= 0 && (axis != -1 || has_columns) && (axis != -2 || has_rows);
    result.strides[axis] = present && view.shape[from] != 1 ? view.strides[from] : 0;
    if (present) --from;
  }
  return result;
}

void check_limits(const GemmOperands& operands, const Dims& batch) {
  const auto check = [](std::string_view what, double size) {
    if (size > max_extent) {
      refuse("gemm: ", what, " is ", std::fixed, std::setprecision(0), size, ", but at most ", max_extent,
             " is supported. Split the problem.");
    }
  };
  double count = 1;
  for (const std::int64_t size : batch) count *= static_cast<double>(size);
  check("the number of matrices in the batch", count);
  check("M", static_cast<double>(operands.d.shape[-2]));
  check("N", static_cast<double>(operands.d.shape[-1]));
  check("K", static_cast<double>(operands.a.shape[-1]));
}

void check_terms(const GemmOptions& options, const TensorView& d, std::int64_t n) {
  if (options.c) {
    const TensorView& c = *options.c;
    bool broadcasts = c.rank() <= d.rank();
    for (int axis = -c.rank(); broadcasts && axis < 0; ++axis)
      broadcasts = c.shape[axis] == 1 || c.shape[axis] == d.shape[axis];
    if (!broadcasts) {
      refuse("gemm: ", named("c", c), " does not broadcast to the result's shape, ", d.shape,
             ". Counted from the right, its sizes must equal those or be 1.");
    }
  } else if (options.beta.value_or(0) != 0) {
    refuse("gemm: `beta` is ", options.beta.value_or(0),
           ", but there is no `c` for it to scale. Pass `c`, or leave `beta` unset.");
  }
  if (options.bias && options.bias->shape != Dims{n}) {
    refuse("gemm: ", named("bias", *options.bias), " must have the shape [", n,
           "], one value for each column. Pass other shapes as `c`.");
  }
  if (options.activation > Activation::silu)
    refuse("gemm: `activation` has the unknown code ", options.activation, ".");
}

bool same_elements(const TensorView& first, const TensorView& second) {
  return first.data == second.data && first.dtype == second.dtype && first.strides == second.strides;
}

}  // namespace

Dims gemm_result_shape(const TensorView& a, const TensorView& b) {
  check_factors(a, b);
  return result_shape(a, b, batch_shape(a, b));
}

GemmOperands validate_gemm(const TensorView& a, const TensorView& b, const TensorView& d, const GemmOptions& options) {
  const Argument out = named("out", d);
  check_factors(a, b);
  check_view(out);
  if (options.c) check_view(named("c", *options.c));
  if (options.bias) check_view(named("bias", *options.bias));
  const auto check_device = [&](const Argument& other) {
    if (other.view.device != a.device) {
      refuse("gemm: ", other, " is on ", other.view.device, ", but `a` is on ", a.device,
             ". Move all tensors to one device.");
    }
  };
  for_each_input(a, b, options, check_device);
  check_device(out);

  const Dims batch = batch_shape(a, b);
  if (const Dims shape = result_shape(a, b, batch); d.shape != shape) {
    refuse("gemm: ", out, " must have the shape ", shape, " to hold the product of ", named("a", a), " and ",
           named("b", b), ".");
  }
  const bool has_m = a.rank() > 1;
  const bool has_n = b.rank() > 1;
  const std::int64_t m = has_m ? a.shape[-2] : 1;
  const std::int64_t n = has_n ? b.shape[-1] : 1;
  const std::int64_t k = a.shape[-1];
  check_terms(options, d, n);

  GemmOperands operands{.a = as_matrices(a, batch, m, k, has_m, true),
                        .b = as_matrices(b, batch, k, n, true, has_n),
                        .d = as_matrices(d, batch, m, n, has_m, has_n),
                        .bias = options.bias,
                        .alpha = options.alpha,
                        .beta = options.c ? options.beta.value_or(1) : 0,
                        .activation = options.activation};
  if (options.c && operands.beta != 0) operands.c = as_matrices(*options.c, batch, m, n, has_m, has_n);
  if (!d.empty()) check_limits(operands, batch);

  if (!d.writable) refuse("gemm: ", out, " is read-only. Pass memory that may be written.");
  if (overlaps_itself(d)) {
    refuse("gemm: ", out, " has the strides ", d.strides,
           ", so some of its elements overlap. Give each its own memory.");
  }
  for_each_input(a, b, options, [&](const Argument& input) {
    const bool is_c = input.name == "c";
    if (is_c && (!operands.c || same_elements(*operands.c, operands.d))) return;
    if (overlap(d, input.view)) {
      refuse("gemm: ", out, " overlaps ", input,
             ", which is still read while the result is written. Use separate memory",
             is_c ? ", or pass the very same view as both." : ".");
    }
  });
  return operands;
}

void validate_gemm_for_gpu(const TensorView& a, const TensorView& b, const TensorView& d, const GemmOptions& options,
                           const GpuDescription& gpu) {
  if (a.dtype != bf16 && a.dtype != fp16) {
    refuse("gemm: ", named("a", a), " is on ", a.device,
           ", where inputs must be bf16 or fp16. Convert them, or use the CPU.");
  }
  for (const auto& [name, value] : {std::pair("alpha", options.alpha), std::pair("beta", options.beta.value_or(0))}) {
    if (std::isnormal(value) && !std::isnormal(static_cast<float>(value))) {
      refuse("gemm: `", name, "` is ", value, ", but a GPU applies it in fp32, which holds from ",
             std::numeric_limits<float>::min(), " to ", std::numeric_limits<float>::max(), ". Scale an input instead.");
    }
  }
  if (options.workspace.data == nullptr && options.workspace.bytes > 0) {
    refuse("gemm: `workspace` has ", options.workspace.bytes,
           " bytes, but its address is null. Pass memory, or leave it unset.");
  }
  const auto workspace_pairs = static_cast<std::int64_t>(std::min(options.workspace.bytes, gpu.memory_bytes) / 2);
  const TensorView workspace{options.workspace.data, bf16, {workspace_pairs}, a.device};
  const auto check = [&](const Argument& argument) {
    if (argument.view.dtype == fp64) {
      refuse("gemm: ", argument, " is on ", a.device,
             ", where it must be bf16, fp16 or fp32. Convert it, or use the CPU.");
    }
    check_gpu_view(argument, gpu.memory_bytes);
    if (options.workspace.data != nullptr && overlap(workspace, argument.view)) {
      refuse("gemm: `workspace` overlaps ", argument, ". Give it memory of its own.");
    }
  };
  for_each_input(a, b, options, check);
  check(named("out", d));
}

void validate_gemm_for_cpu(const GemmOptions& options, const GemmChoices& choices) {
  const auto check = [](std::string_view name, bool given) {
    if (given) refuse("gemm: `", name, "` applies to GPU kernels, but the tensors are on the CPU. Leave it unset.");
  };
  check("stream", options.stream != nullptr);
  check("workspace", options.workspace.bytes > 0);
  check("kernel", choices.kernel.has_value());
  check("tile", choices.tile.has_value());
  check("cluster", choices.cluster.has_value());
  check("stages", choices.stages.has_value());
  check("raster", choices.raster.has_value());
  check("swizzle", choices.swizzle.has_value());
  check("sm_limit", choices.sm_limit.has_value());
  check("schedule", choices.schedule.has_value());
  check("splits", choices.splits.has_value());
  check("reduction", choices.reduction.has_value());
  check("whole_waves", choices.whole_waves.has_value());
  check("swap_operands", choices.swap_operands.has_value());
  check("loader", choices.loader.has_value());
}

}  // namespace tilery
