// The checking mode of attention: the values that otherwise only a GPU reads.
#pragma once

#include "core/attention_operands.h"
#include "runtime/driver.h"

namespace tilery {

/// Waits for the stream, and refuses the first bad boundary, length, position, page or scale. `driver` is null for the
/// CPU.
void check_attention_contents(const AttentionOperands& operands, Driver* driver, Stream stream);

}  // namespace tilery
