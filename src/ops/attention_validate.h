#pragma once

#include "core/attention_operands.h"
#include "runtime/driver.h"
#include "tilery/attention.h"

namespace tilery {

struct AttentionShapes {
  Dims out;
  Dims lse;
  DType out_type = bf16;  // Unless the caller names another.
};

/// Checks all that the shapes of the results depend on, so that nothing is allocated for inputs that do not fit.
AttentionShapes attention_shapes(const TensorView& q, const TensorView& k, const TensorView& v,
                                 const AttentionOptions& options);

/// Checks all but the contents of tensors, for a GPU or, if `driver` is null, for the CPU. Some refusals are in the
/// name of `gemm`.
AttentionOperands validate_attention(const TensorView& q, const TensorView& k, const TensorView& v,
                                     const TensorView& out, const AttentionOptions& options, const Driver* driver);
/// The same for a GPU that need not be present.
AttentionOperands validate_attention_on(const TensorView& q, const TensorView& k, const TensorView& v,
                                        const TensorView& out, const AttentionOptions& options,
                                        const GpuDescription* gpu);

}  // namespace tilery
