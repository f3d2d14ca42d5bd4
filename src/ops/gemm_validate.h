#pragma once

#include <string_view>

#include "core/gemm_operands.h"
#include "core/gpu.h"
#include "ops/operand_ref.h"
#include "tilery/gemm.h"

namespace tilery {

/// Checks all that does not depend on the device, and applies numpy's rules. Throws InvalidArgument.
GemmOperands validate_gemm(OperandRef a_given, OperandRef b_given, OperandRef d_given, const GemmOptions& options);

bool is_result_format(const Format& format);
/// Refuses any other. `subject` precedes it in the message, as in "`out_dtype` is".
void check_result_format(const Format& format, std::string_view subject);

/// `gemm_result_shape`, with no copy of the operands.
Dims result_shape_of(OperandRef a, OperandRef b);

/// Refuses a valid call that needs what only the CPU reference has.
void validate_gemm_for_gpu(OperandRef a, OperandRef b, OperandRef d, const GemmOptions& options,
                           const GemmOperands& operands, const GpuDescription& gpu);

/// Refuses the arguments that only a GPU could honour.
void validate_gemm_for_cpu(const GemmOptions& options, const GemmChoices& choices);

}  // namespace tilery
