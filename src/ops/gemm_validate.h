#pragma once

#include <string_view>

#include "core/gemm_operands.h"
#include "core/gpu.h"
#include "ops/operand_ref.h"
#include "tilery/gemm.h"

namespace tilery {

/// What a grouped product has in place of numpy's rules for the batch.
struct GroupAxis {
  std::int64_t groups = 0;     // The batch. A bias may have a row for each.
  bool shares_result = false;  // The result is one matrix, of which each group writes a part.
};

/// Checks all that does not depend on the device, and applies numpy's rules. Throws InvalidArgument.
GemmOperands validate_gemm(OperandRef a_given, OperandRef b_given, OperandRef d_given, const GemmOptions& options,
                           const std::optional<GroupAxis>& grouping = {});

/// A part of that. If `a` is complex, so must all else be, and otherwise nothing.
void check_complex(const Argument& a, const Argument& out, const GemmOptions& options);

bool is_result_format(const Format& format);
/// Refuses any other. `subject` precedes it in the message, as in "`out_dtype` is".
void check_result_format(const Format& format, std::string_view subject);

/// `gemm_result_shape`, with no copy of the operands.
Dims result_shape_of(OperandRef a, OperandRef b, Activation activation = Activation::none,
                     const std::optional<GroupAxis>& grouping = {});

/// An operand as it is multiplied: for a quantized one, the type of its elements and the shape of its values. Refuses
/// one that is not valid in itself, and a sparse one, which no groups take.
TensorView checked_values(std::string_view name, OperandRef operand);

/// Matrices with these batch axes, to which their own broadcast.
TensorView with_batch(const TensorView& matrices, const Dims& batch);

/// Refuses a size past what 32-bit indices reach.
void check_extent(std::string_view what, double size);

/// How a refusal says that a GPU's limits apply to a tensor. It names no GPU, since a call may be planned without one.
std::string_view is_for_gpu_words(Device device);

/// Refuses a valid call that needs what only the CPU reference has. Experts take no fp32 or fp64 inputs.
void validate_gemm_for_gpu(OperandRef a, OperandRef b, OperandRef d, const GemmOptions& options,
                           const GemmOperands& operands, const GpuDescription& gpu, bool takes_wide = false,
                           bool is_blackwell = false);

/// What that asks of each tensor, unless the inputs are fp64.
void validate_tensor_for_gpu(const Argument& argument, Workspace workspace, const GpuDescription& gpu);

/// Refuses a workspace with a size and no address.
void check_workspace_address(Workspace workspace);

/// Refuses the arguments that only a GPU could honour.
void validate_gemm_for_cpu(const GemmOptions& options, const GemmChoices& choices);

}  // namespace tilery
