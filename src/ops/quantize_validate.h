#pragma once

#include "core/gpu.h"
#include "core/quantize_operands.h"
#include "tilery/quantize.h"

namespace tilery {

inline const TensorView* if_present(const std::optional<TensorView>& view) { return view ? &*view : nullptr; }

/// Each throws InvalidArgument. `gpu` is null for the CPU.
QuantizeOperands validate_quantize(const TensorView& x, const Quantized& out, const QuantizeOptions& options,
                                   const GpuDescription* gpu);
QuantizeOperands validate_dequantize(const Quantized& x, const TensorView& out, Stream stream,
                                     const GpuDescription* gpu);
ConvertScalesOperands validate_convert_scales(const Quantized& x, const Quantized& out, Stream stream,
                                              const GpuDescription* gpu);

}  // namespace tilery
