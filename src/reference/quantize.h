#pragma once

#include "core/quantize_operands.h"

namespace tilery::reference {

/// These define the bits, so unlike the rest of the reference they work in fp32.
void quantize(const QuantizeOperands& operands);
void dequantize(const QuantizeOperands& operands);

void convert_scales(const ConvertScalesOperands& operands);

}  // namespace tilery::reference
