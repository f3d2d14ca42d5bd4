#include "ops/grouped_validate.h"

#include <utility>

#include "core/text.h"
#include "numbers/codes.h"
#include "numbers/planes.h"
#include "ops/host_copy.h"
#include "plan/gemm_choices.h"
#include "reference/matrix.h"

namespace tilery {
namespace {

struct Form {
  Split split;
  GroupAxis grouping;
};

std::string_view axis_name(Split split) { return split == Split::k ? "K" : split == Split::columns ? "N" : "M"; }
std::string_view sizes_name(Split split) { return split == Split::masked ? "counts" : "offsets"; }

const std::optional<TensorView>& sizes_for(Split split, const GroupSizes& sizes) {
  return split == Split::masked ? sizes.counts : sizes.offsets;
}

Split split_of(const Argument& a, const Argument& b) {
  for (const Argument& factor : {a, b}) {
    if (factor.view.rank() != 2 && factor.view.rank() != 3)
      refuse("gemm: ", factor, " must be one matrix, or have one more axis for the groups. Reshape it.");
  }
  if (a.view.rank() == 2) return b.view.rank() == 2 ? Split::k : Split::rows;
  if (b.view.rank() == 2) return Split::columns;
  if (a.view.shape[0] != b.view.shape[0]) {
    refuse("gemm: ", a, " has ", a.view.shape[0], " groups, but ", b, " has ", b.view.shape[0],
           ". Give each a matrix for every group.");
  }
  return Split::masked;
}

void check_kind_of_sizes(Split split, const GroupSizes& sizes, const Argument& a, const Argument& b) {
  if (split == Split::masked) {
    if (!sizes.offsets) return;
    refuse("gemm: there are `offsets`, but ", a, " and ", b,
           " both have an axis for the groups, so none is split. Pass `counts` of rows, or neither.");
  }
  if (sizes.counts) {
    refuse("gemm: there are `counts`, but the groups of ", a, " and ", b, " share out ", axis_name(split),
           ". Pass only the cumulative ends, as `offsets`.");
  }
  if (!sizes.offsets) {
    refuse("gemm: there are no `offsets`, but the groups of ", a, " and ", b, " share out ", axis_name(split),
           ". Pass their cumulative ends.");
  }
}

void check_per_group(const Argument& argument, DType dtype, std::int64_t groups) {
  if (argument.view.dtype != dtype || argument.view.shape != Dims{groups}) {
    refuse("gemm: ", argument, " must be ", dtype, " [", groups, "], one value for each group",
           argument.name == "offsets" ? ": its end, with no leading 0" : "",
           argument.view.dtype != dtype ? ". Convert it." : ".");
  }
  check_view(argument);
}

Form form_of(OperandRef a_given, OperandRef b_given, const GroupSizes& sizes, Activation activation) {
  const TensorView a_values = checked_values("a", a_given);
  const TensorView b_values = checked_values("b", b_given);
  const Argument a = gemm_argument("a", a_values);
  const Argument b = gemm_argument("b", b_values);
  const Split split = split_of(a, b);
  check_kind_of_sizes(split, sizes, a, b);
  std::int64_t groups = (split == Split::rows ? b_values : a_values).shape[0];
  if (const auto& given = sizes_for(split, sizes)) {
    const Argument argument = gemm_argument(sizes_name(split), *given);
    if (given->rank() != 1) refuse("gemm: ", argument, " must have one axis, with a value for each group. Reshape it.");
    if (split == Split::k) groups = given->shape[0];
    check_per_group(argument, DType::int32, groups);
  }
  if (split == Split::columns && is_gated(activation) && activation <= Activation::clamped_swiglu) {
    refuse("gemm: `activation` is ", activation, ", which pairs columns, but the groups of ", a, " and ", b,
           " share out N. Apply it afterwards, or pass a list of matrices.");
  }
  return {split, {.groups = groups, .shares_result = split == Split::rows || split == Split::columns}};
}

void check_factors_per_group(const GroupedOptions& options, const TensorView& d, std::int64_t groups) {
  if (options.alphas) check_per_group(gemm_argument("alpha", *options.alphas), fp32, groups);
  if (options.betas) check_per_group(gemm_argument("beta", *options.betas), fp32, groups);
  if (options.betas && !options.c)
    refuse("gemm: `beta` has a value for each group, but there is no `c` to scale. Pass `c`, or leave it unset.");
  if ((options.alphas || options.betas) && is_complex(d.dtype)) {
    refuse("gemm: `", options.alphas ? "alpha" : "beta", "` has a value for each group, but ", gemm_argument("out", d),
           " is complex, and then it must be one number. Pass that, or the groups as lists of matrices.");
  }
  if (options.alphas && d.dtype == DType::int32) {
    refuse("gemm: ", gemm_argument("out", d), " takes the bare sums of two plain int8 inputs, but `alpha` scales ",
           "them. Ask for a bf16, fp16 or fp32 result; in Python, with `out_dtype`.");
  }
}

}  // namespace

Dims grouped_result_shape(OperandRef a, OperandRef b, const GroupSizes& sizes, Activation activation) {
  return result_shape_of(a, b, activation, form_of(a, b, sizes, activation).grouping);
}

void check_wide_groups(const GroupedOperands& operands, const GemmChoices& choices) {
  const GemmOperands& whole = operands.whole;
  if (whole.a.dtype == fp64 && whole.b.dtype == fp64)
    refuse("gemm: `a` and `b` are fp64, which a GPU takes only in a list. Pass the groups as lists of matrices.");
  if (operands.split != Split::k) return;
  if (is_complex(whole.a.dtype)) {
    refuse("gemm: `a` is ", whole.a.dtype,
           ", but on a GPU complex groups cannot share out K. Pass the groups as lists of matrices.");
  }
  if (whole.widest_part() == fp32 &&
      (choices.promotion_interval || bands(choices.precision.value_or(Precision::fp32)) > 0)) {
    refuse(
        "gemm: `precision` or `promotion_interval` splits the inputs into bf16, but on a GPU groups that share out "
        "K take only tf32 and fp32. Pick one of those, or pass the groups as lists of matrices.");
  }
}

void check_grouped_result(const TensorView& d) {
  if (part_type(d.dtype) <= fp64 || d.dtype == DType::int32) return;
  refuse("gemm: ", gemm_argument("out", d), " must be bf16, fp16, fp32, fp64 or int32. Ask for one of those",
         is_fp8(d.dtype) ? ", and quantize that." : ".");
}

GemmOptions options_of(const GroupedOptions& options) {
  return {.c = options.c,
          .alpha = options.alpha,
          .beta = options.beta,
          .bias = options.bias,
          .activation = options.activation,
          .stream = options.stream,
          .workspace = options.workspace,
          .alpha_imaginary = options.alpha_imaginary,
          .beta_imaginary = options.beta_imaginary};
}

GroupedOperands validate_grouped(OperandRef a, OperandRef b, const GroupSizes& sizes, const TensorView& d,
                                 const GroupedOptions& options, const GemmChoices& choices, const Driver* driver) {
  const auto [split, grouping] = form_of(a, b, sizes, options.activation);
  check_grouped_result(d);
  check_factors_per_group(options, d, grouping.groups);
  if (options.typical_size.value_or(0) < 0)
    refuse("gemm: `typical_size` is ", options.typical_size.value_or(0),
           ", but must be 0 or more. Correct it, or leave it unset.");
  const GemmOptions common = options_of(options);
  GroupedOperands operands{.whole = validate_gemm(a, b, d, common, grouping),
                           .split = split,
                           .sizes = sizes_for(split, sizes),
                           .alphas = options.alphas,
                           .betas = options.betas,
                           .typical_size = options.typical_size};
  check_precision(choices, operands.whole.widest_part());
  if (driver == nullptr) {
    validate_gemm_for_cpu(common, choices);
  } else {
    check_wide_groups(operands, choices);
  }
  const auto check_input = [&](std::string_view name, const std::optional<TensorView>& view) {
    if (!view) return;
    const Argument input = gemm_argument(name, *view);
    check_same_device(input, gemm_argument("a", a.view));
    check_apart(gemm_argument("out", d), input);
    if (driver != nullptr) validate_tensor_for_gpu(input, options.workspace, driver->gpu());
  };
  check_input(sizes_name(split), operands.sizes);
  check_input("alpha", operands.alphas);
  check_input("beta", operands.betas);
  if (!operands.whole.c) operands.betas.reset();
  return operands;
}

void check_group_sizes(const GroupedOperands& operands, Driver* driver, Stream stream) {
  if (!operands.sizes) return;
  const HostCopy sizes(*operands.sizes, driver, stream);
  const bool masked = operands.split == Split::masked;
  std::int64_t least = 0;
  for (std::int64_t group = 0; group < operands.groups(); ++group) {
    const auto size = static_cast<std::int64_t>(reference::element_at(sizes.view(), group));
    if (size < least || size > operands.length()) {
      refuse("gemm: `", sizes_name(operands.split), '[', group, "]` is ", size, ", but must be from ", least,
             least > 0 ? ", the end before it," : "", " to ", operands.length(), ", which is ",
             axis_name(operands.split),
             masked ? ". Pass the number of rows that each group has."
                    : ". Pass the cumulative sums of the groups' sizes.");
    }
    if (!masked) least = size;
  }
}

}  // namespace tilery
