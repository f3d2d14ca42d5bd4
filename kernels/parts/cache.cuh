// What the GPU reads about a cache. A bad entry never leads outside it.
#pragma once

#include "parts/attention_params.h"
#include "ptx/math.cuh"
#include "ptx/memory.cuh"

namespace tilery {

/// Before any are added.
TILERY_DEVICE int cached_tokens(const CacheParams& cache, u32 sequence, bool valid) {
  const char* const entry = cache.lengths.data + sequence * cache.lengths.stride_bytes;
  const auto length =
      static_cast<int>(ptx::load_or(cache.length, valid && cache.lengths.data != nullptr ? 4 : 0, entry));
  return larger(smaller(length, cache.capacity), 0);
}

struct PageSlot {
  u32 page;
  u32 slot;

  /// Null, if the cache has no such page.
  [[nodiscard]] TILERY_DEVICE char* in(const HeadTensor& cache, const PageParams& pages, int head) const {
    return page < pages.count ? cache.at(static_cast<int>(page), head, static_cast<int>(slot)) : nullptr;
  }
};

/// Nothing here waits for the table. Unless `valid`, it is not read, and the page is none.
TILERY_DEVICE PageSlot find_page(const PageParams& pages, int sequence, int token, bool valid) {
  const auto [entry, slot] = pages.size.divide(token);
  const char* const address = pages.table + sequence * pages.sequence_stride_bytes + entry * pages.entry_stride_bytes;
  return {.page = ptx::load_or(~0U, valid ? 4 : 0, address), .slot = slot};
}

/// NaN, if it is negative. A query that is in no sequence reads none.
TILERY_DEVICE float scale_of(const HeadScaleParams& scale, int sequence, int head, int kv_head) {
  const char* const entry = scale.data + sequence * scale.sequence_stride_bytes +
                            (scale.by_kv_head ? kv_head : head) * scale.head_stride_bytes;
  const float value = ptx::float_from_bits(
      ptx::load_or(ptx::bits_of(scale.value), scale.data != nullptr && sequence >= 0 ? 4 : 0, entry));
  return value < 0 ? ptx::float_from_bits(~0U) : value;
}

}  // namespace tilery
