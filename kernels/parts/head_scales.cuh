// The scales of attention's 8-bit tensors.
#pragma once

#include "parts/attention_params.h"
#include "ptx/math.cuh"
#include "ptx/memory.cuh"

namespace tilery {

/// NaN, if it is negative. A query that is in no sequence reads none.
TILERY_DEVICE float scale_of(const HeadScaleParams& scale, int sequence, int head, int kv_head) {
  const char* const entry = scale.data + sequence * scale.sequence_stride_bytes +
                            (scale.by_kv_head ? kv_head : head) * scale.head_stride_bytes;
  const u32 bits = ptx::load_if<4>(scale.data != nullptr && sequence >= 0, entry, ptx::bits_of(scale.value));
  const float value = ptx::float_from_bits(bits);
  return value < 0 ? ptx::float_from_bits(~0U) : value;
}

/// What a result is multiplied by to give its codes.
TILERY_DEVICE float inverse_of(const HeadScaleParams& scale, int sequence, int head, int kv_head) {
  const float value = scale_of(scale, sequence, head, kv_head);
  return value == 0 ? 0 : ptx::approximate_reciprocal(value);
}

}  // namespace tilery
