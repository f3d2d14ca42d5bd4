#include "ops/gemm_validate.h"

#include <algorithm>
#include <iomanip>
#include <optional>

#include "core/complex.h"
#include "core/format.h"
#include "core/result_format.h"
#include "core/text.h"
#include "numbers/codes.h"
#include "ops/check_quantized.h"
#include "ops/prepared_layout.h"
#include "ops/sparse_layout.h"
#include "plan/gemm_layout.h"

namespace tilery {
namespace {

bool is_wide_float(DType dtype) { return part_type(dtype) <= fp64; }

/// An operand that is valid in itself, in the terms in which it is multiplied.
class Checked {
 public:
  Checked(std::string_view name, OperandRef given) : name_(name), given_(given) {
    if (given.quantized != nullptr) {
      quantized_ = check_quantized("gemm", name, *given.quantized);
    } else if (given.prepared != nullptr) {
      quantized_ = check_prepared("gemm", name, *given.prepared);
    } else if (given.sparse != nullptr) {
      sparse_ = check_sparse("gemm", name, *given.sparse);
    } else {
      check_gemm_view(argument());
    }
  }

  [[nodiscard]] const TensorView& view() const {
    return quantized_ ? quantized_->view : sparse_ ? sparse_->view : given_.view;
  }
  [[nodiscard]] Argument argument() const { return gemm_argument(name_, view()); }
  [[nodiscard]] const Scaling* scaling() const {
    return quantized_ ? &quantized_->scaling : sparse_ && sparse_->scaling ? &*sparse_->scaling : nullptr;
  }
  [[nodiscard]] const TensorView* records() const { return sparse_ ? &sparse_->records : nullptr; }

 private:
  std::string_view name_;
  OperandRef given_;
  std::optional<CheckedQuantized> quantized_;
  std::optional<CheckedSparse> sparse_;
};

/// The size of an axis counted from the end, where missing axes have size 1.
std::int64_t size_or_one(const TensorView& view, int axis) { return view.rank() + axis >= 0 ? view.shape[axis] : 1; }

Dims batch_shape(const TensorView& a, const TensorView& b) {
  Dims batch;
  for (int axis = -std::max(a.rank(), b.rank()); axis < -2; ++axis) {
    const std::int64_t of_a = size_or_one(a, axis);
    const std::int64_t of_b = size_or_one(b, axis);
    if (of_a != of_b && of_a != 1 && of_b != 1) {
      refuse("gemm: the batch axes of ", gemm_argument("a", a), " and ", gemm_argument("b", b),
             " do not broadcast: ", of_a, " against ", of_b, ". Counted from the right, they must be equal or 1.");
    }
    batch.push_back(of_a == 1 ? of_b : of_a);
  }
  return batch;
}

void check_gated_factor(const TensorView& b, Activation activation) {
  if (b.rank() < 2) {
    refuse("gemm: ", gemm_argument("b", b), " is a vector, but ", activation,
           " pairs its columns. Pass a matrix that holds both the gate and the up projection.");
  }
  if (b.shape[-1] % 2 != 0) {
    refuse("gemm: ", gemm_argument("b", b), " has ", b.shape[-1], " columns, but ", activation,
           " pairs them, so their number must be even. Pass the gate and the up projection as one matrix.");
  }
}

Dims result_shape(const TensorView& a, const TensorView& b, Activation activation,
                  const std::optional<GroupAxis>& grouping) {
  if (activation > Activation::clamped_swiglu) refuse("gemm: `activation` has the unknown code ", activation, ".");
  if (is_gated(activation)) check_gated_factor(b, activation);
  Dims shape = !grouping ? batch_shape(a, b) : grouping->shares_result ? Dims{} : Dims{grouping->groups};
  if (a.rank() > 1) shape.push_back(a.shape[-2]);
  if (b.rank() > 1) shape.push_back(b.shape[-1] / (is_gated(activation) ? 2 : 1));
  return shape;
}

void check_factor(const Checked& factor) {
  if (factor.view().rank() == 0)
    refuse("gemm: ", factor.argument(), " is a scalar, but needs at least one axis. Scale by `alpha` instead.");
  const DType dtype = factor.view().dtype;
  if (factor.scaling() == nullptr && !is_wide_float(dtype) && !is_fp8(dtype) && dtype != DType::int8) {
    refuse("gemm: ", factor.argument(), " must be bf16, fp16, fp32, fp64, e4m3, e5m2 or int8. Convert it or, if it ",
           "holds codes, pass it as a Quantized with its scales.");
  }
}

void check_factors(const Checked& first, const Checked& second) {
  check_factor(first);
  check_factor(second);
  const TensorView& a = first.view();
  const TensorView& b = second.view();
  if (is_complex(a.dtype) != is_complex(b.dtype) ||
      (part_type(a.dtype) != part_type(b.dtype) && is_wide_float(a.dtype) && is_wide_float(b.dtype)))
    refuse("gemm: ", gemm_argument("a", a), " and ", gemm_argument("b", b),
           " have different types. Convert one of them.");
  const std::int64_t b_rows = b.shape[b.rank() > 1 ? -2 : -1];
  if (a.shape[-1] != b_rows) {
    refuse("gemm: ", gemm_argument("a", a), " has ", a.shape[-1], " columns, but ", gemm_argument("b", b), " has ",
           b_rows, " rows. They must be equal",
           a.shape[-1] == b.shape[-1] ? "; pass a weight of shape [N, K] transposed." : ".");
  }
}

void check_sparse_side(OperandRef a, OperandRef b) {
  if (a.sparse != nullptr && b.sparse != nullptr)
    refuse("gemm: `a` and `b` are both sparse, but only one may be. Pass the other through `to_dense`.");
  if (a.sparse != nullptr && a.sparse->is_transposed)
    refuse("gemm: `a` is a transposed Sparse, but its groups of four must lie along K. Sparsify it as [M, K].");
  if (b.sparse != nullptr && !b.sparse->is_transposed) {
    refuse(
        "gemm: `b` is a Sparse whose groups of four lie along N, but they must lie along K. Sparsify the weight as "
        "[N, K] and pass its transpose.");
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

Scaling with_batch(Scaling scaling, const Dims& batch) {
  scaling.scales = with_batch(scaling.scales, batch);
  if (scaling.zeros) scaling.zeros = with_batch(*scaling.zeros, batch);
  if (scaling.group_index) scaling.group_index = with_batch(*scaling.group_index, batch);
  return scaling;
}

void check_limits(const GemmOperands& operands, const Dims& batch) {
  double count = 1;
  for (const std::int64_t size : batch) count *= static_cast<double>(size);
  check_extent("the number of matrices in the batch", count);
  const bool twice = is_complex(operands.a.dtype);  // A kernel counts the parts.
  const double parts = twice ? 2 : 1;
  check_extent(twice ? "twice M" : "M", parts * static_cast<double>(operands.d.shape[-2]));
  check_extent(twice ? "twice N" : "N", parts * static_cast<double>(operands.b.shape[-1]));
  check_extent(twice ? "twice K" : "K", parts * static_cast<double>(operands.a.shape[-1]));
}

void check_addend(const Argument& addend) {
  check_gemm_view(addend);
  if (!is_wide_float(addend.view.dtype)) refuse("gemm: ", addend, " must be bf16, fp16, fp32 or fp64. Convert it.");
}

void check_c(const GemmOptions& options, const TensorView& d) {
  if (options.c) {
    const TensorView& c = *options.c;
    bool broadcasts = c.rank() <= d.rank();
    for (int axis = -c.rank(); broadcasts && axis < 0; ++axis)
      broadcasts = c.shape[axis] == 1 || c.shape[axis] == d.shape[axis];
    if (!broadcasts) {
      refuse("gemm: ", gemm_argument("c", c), " does not broadcast to the result's shape, ", d.shape,
             ". Counted from the right, its sizes must equal those or be 1.");
    }
  } else if (options.beta.value_or(0) != 0) {
    refuse("gemm: `beta` is ", options.beta.value_or(0),
           ", but there is no `c` for it to scale. Pass `c`, or leave `beta` unset.");
  }
}

void check_bias(const TensorView& bias, std::int64_t n, Activation activation,
                const std::optional<GroupAxis>& grouping) {
  if (bias.shape == Dims{n} || (grouping && bias.shape == Dims{grouping->groups, n})) return;
  refuse("gemm: ", gemm_argument("bias", bias), " must have the shape [", n, ']',
         grouping ? concat(" or ", Dims{grouping->groups, n}) : "", ", one value for each column",
         is_gated(activation) ? " of `b`: it is added before the columns are paired." : ". Pass other shapes as `c`.");
}

void check_gated(const GemmOptions& options, const Argument& out, const Format* format) {
  if (options.c) {
    refuse("gemm: there is a `c`, but ", options.activation,
           " is gated and takes none. Add it to the result afterwards, or pass a row as `bias`.");
  }
  if (!is_wide_float(out.view.dtype) && (format == nullptr || !is_block_result(*format))) {
    refuse("gemm: ", out, " must be bf16, fp16, fp32, fp64, nvfp4, mxfp4 or mxfp8, since ", options.activation,
           " is gated. Ask for one of those (in Python, with `out_dtype`), and convert or quantize that.");
  }
}

void check_quantized_result(const Quantized& result, const Scaling& scaling, bool has_vector) {
  const Format& format = result.format;
  check_result_format(format, "`out` has the format");
  check_plain_blocks("gemm", "out", result, /*may_interleave=*/is_block_result(format));
  if (scale_meaning(scaling.scales.dtype) != format.scale) {
    refuse("gemm: ", gemm_argument(out_names.scales, result.scales), " must be ", format.scale,
           " for a result. Convert it.");
  }
  if (result.is_transposed)
    refuse("gemm: `out` is a transposed Quantized, but its blocks must lie along N. Pass it as it is stored.");
  if (result.global_scale && format != formats::nvfp4) {
    refuse("gemm: `out` has a `global_scale`, but a result takes none unless it is nvfp4. Divide `alpha` by it",
           format.block == BlockShape{} ? ", or multiply the scale." : ".");
  }
  if (has_vector)
    refuse("gemm: `out` is quantized, so `a` and `b` must be matrices. Give the vector a second axis, of size 1.");
}

void check_int32_result(const GemmOperands& operands, const Argument& out) {
  const auto require = [&](bool holds, const auto&... found) {
    if (holds) return;
    refuse("gemm: ", out, " takes the bare sums of two plain int8 inputs, but ", found...,
           ". Ask for a bf16, fp16 or fp32 result; in Python, with `out_dtype`.");
  };
  require(!operands.a_scaling, "`a` has scales");
  require(!operands.b_scaling, "`b` has scales");
  require(operands.a.dtype == DType::int8, "`a` is ", operands.a.dtype);
  require(operands.b.dtype == DType::int8, "`b` is ", operands.b.dtype);
  require(operands.alpha == 1, "`alpha` is ", operands.alpha);
  require(!operands.c, "there is a `c`");
  require(!operands.bias, "there is a `bias`");
  require(operands.activation == Activation::none, "`activation` is ", operands.activation);
}

void check_result_type(const GemmOperands& operands, const Argument& out) {
  const DType dtype = out.view.dtype;
  if (dtype == DType::int32) return check_int32_result(operands, out);
  if (!is_wide_float(dtype) && !is_fp8(dtype) && !operands.d_scaling)
    refuse("gemm: ", out, " must be bf16, fp16, fp32, fp64, e4m3, e5m2 or int32. Ask for one of those.");
}

bool same_elements(const TensorView& first, const TensorView& second) {
  return first.data == second.data && first.imaginary == second.imaginary && first.dtype == second.dtype &&
         first.strides == second.strides;
}

void check_outputs(OperandRef a, OperandRef b, OperandRef d, const GemmOptions& options, const GemmOperands& operands) {
  const Argument out = gemm_argument(out_names.operand, d.view);
  check_written(out);
  for_each_input(a, b, options, [&](const Argument& input) {
    const bool is_c = input.name == "c";
    if (!is_c || (operands.c && !same_elements(*operands.c, operands.d))) check_apart(out, input, is_c);
  });
  if (!operands.d_scaling) return;
  const Scaling& scaling = *operands.d_scaling;
  const Argument scales =
      gemm_argument(out_names.scales, scaling.layout == ScaleLayout::rows ? scaling.scales : d.quantized->scales);
  check_apart(out, scales);
  if (!operands.writes_scales()) return;
  check_written(scales);
  if (scaling.global_scale) {
    for (const Argument& written : {out, scales})
      check_apart(written, gemm_argument(out_names.global_scale, *scaling.global_scale));
  }
  for_each_input(a, b, options, [&](const Argument& input) {
    if (input.name != "c" || operands.c) check_apart(scales, input);
  });
}

}  // namespace

bool is_result_format(const Format& format) {
  return is_block_result(format) || (is_fp8(format.element) && format.scale == fp32 &&
                                     (format.block == BlockShape{} || format.block == fresh_scale_block));
}

void check_result_format(const Format& format, std::string_view subject) {
  if (is_result_format(format)) return;
  refuse("gemm: ", subject, ' ', format, ", but a quantized result has e4m3 or e5m2 elements and fp32 scales: one ",
         "that is given, or one written for each block of 1x128. Or it is nvfp4, mxfp4 or mxfp8. Ask for a plain ",
         "result, and quantize that.");
}

TensorView checked_values(std::string_view name, OperandRef operand) {
  if (operand.sparse != nullptr)
    refuse("gemm: `", name, "` is sparse, but groups take no such input. Call `gemm` for each, or use `to_dense`.");
  return Checked(name, operand).view();
}

TensorView with_batch(const TensorView& matrices, const Dims& batch) {
  return as_matrices(matrices, batch, matrices.shape[-2], matrices.shape[-1], true, true);
}

void check_extent(std::string_view what, double size) {
  if (size <= max_extent) return;
  refuse("gemm: ", what, " is ", std::fixed, std::setprecision(0), size, ", but at most ", max_extent,
         " is supported. Split the problem.");
}

Dims result_shape_of(OperandRef a_given, OperandRef b_given, Activation activation,
                     const std::optional<GroupAxis>& grouping) {
  const Checked a("a", a_given);
  const Checked b("b", b_given);
  check_factors(a, b);
  return result_shape(a.view(), b.view(), activation, grouping);
}

Dims gemm_result_shape(const TensorView& a, const TensorView& b) { return result_shape_of(a, b); }
Dims gemm_result_shape(const Operand& a, const Operand& b) { return result_shape_of(a, b); }
Dims gemm_result_shape(const Operand& a, const Operand& b, Activation activation) {
  return result_shape_of(a, b, activation);
}

GemmOperands validate_gemm(OperandRef a_given, OperandRef b_given, OperandRef d_given, const GemmOptions& options,
                           const std::optional<GroupAxis>& grouping) {
  const Checked a_checked("a", a_given);
  const Checked b_checked("b", b_given);
  check_factors(a_checked, b_checked);
  if (d_given.prepared != nullptr) refuse("gemm: `out` is prepared, but only an input can be. Pass a Quantized.");
  if (d_given.sparse != nullptr) refuse("gemm: `out` is sparse, but only an input can be. Pass a plain tensor.");
  check_sparse_side(a_given, b_given);
  const Checked d_checked("out", d_given);
  const TensorView& a = a_checked.view();
  const TensorView& b = b_checked.view();
  const TensorView& d = d_checked.view();
  const Argument out = d_checked.argument();
  if (options.c) check_addend(gemm_argument("c", *options.c));
  if (options.bias) check_addend(gemm_argument("bias", *options.bias));
  check_complex(a_checked.argument(), out, options);
  const auto check_device = [&](const Argument& other) { check_same_device(other, a_checked.argument()); };
  for_each_input(a_given, b_given, options, check_device);
  for_each_tensor(out_names, d_given, check_device);

  const Dims batch = grouping ? Dims{grouping->groups} : batch_shape(a, b);
  if (const Dims shape = result_shape(a, b, options.activation, grouping); d.shape != shape) {
    refuse("gemm: ", out, " must have the shape ", shape, " to hold the product of ", gemm_argument("a", a), " and ",
           gemm_argument("b", b), is_gated(options.activation) ? concat(" after ", options.activation, '.') : ".");
  }
  const bool has_m = a.rank() > 1;
  const bool has_n = b.rank() > 1;
  const std::int64_t m = has_m ? a.shape[-2] : 1;
  const std::int64_t n = has_n ? b.shape[-1] : 1;
  const std::int64_t k = a.shape[-1];
  if (is_gated(options.activation)) check_gated(options, out, d_given.format());
  check_c(options, d);
  if (options.bias) check_bias(*options.bias, n, options.activation, grouping);
  if (d_given.quantized != nullptr) check_quantized_result(*d_given.quantized, *d_checked.scaling(), !has_m || !has_n);

  GemmOperands operands{.a = as_matrices(a, batch, m, k, has_m, true),
                        .b = as_matrices(b, batch, k, n, true, has_n),
                        .d = as_matrices(d, batch, m, has_n ? d.shape[-1] : 1, has_m, has_n),
                        .bias = options.bias,
                        .alpha = options.alpha,
                        .beta = options.c ? options.beta.value_or(1) : 0,
                        .activation = options.activation,
                        .alpha_imaginary = options.alpha_imaginary,
                        .beta_imaginary = options.beta_imaginary};
  if (const TensorView* records = a_checked.records()) operands.sparse = {.records = with_batch(*records, batch)};
  if (const TensorView* records = b_checked.records()) operands.sparse = {with_batch(*records, batch), true};
  if (options.c && (operands.beta != 0 || operands.beta_imaginary != 0))
    operands.c = as_matrices(*options.c, batch, m, n, has_m, has_n);
  if (const Scaling* scaling = a_checked.scaling()) operands.a_scaling = with_batch(*scaling, batch);
  if (const Scaling* scaling = b_checked.scaling())  // A vector is described as a row, but as b it is a column.
    operands.b_scaling = with_batch(has_n ? *scaling : scaling->transposed(), batch);
  if (const Scaling* scaling = d_checked.scaling())
    operands.d_scaling.emplace(with_batch(*scaling, batch)).scales.dtype = d_given.format()->scale;
  if (!d.empty()) check_limits(operands, batch);
  check_result_type(operands, out);
  check_outputs(a_given, b_given, d_given, options, operands);
  return operands;
}

}  // namespace tilery
