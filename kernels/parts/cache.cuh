// What the GPU reads about a cache. A bad entry never leads outside it.
#pragma once

#include "parts/attention_params.h"
#include "ptx/memory.cuh"

namespace tilery {

/// Before any are added.
TILERY_DEVICE int cached_tokens(const CacheParams& cache, u32 sequence, bool valid) {
  const char* const entry = cache.lengths.data + sequence * cache.lengths.stride_bytes;
  const auto length = static_cast<int>(ptx::load_if<4>(valid && cache.lengths.data != nullptr, entry, cache.length));
  return larger(smaller(length, cache.capacity), 0);
}

struct PageSlot {
  u32 page;  // The cache may have no such page.
  u32 slot;
};

/// Nothing here waits for the table. Unless `valid`, it is not read, and the page is none.
TILERY_DEVICE PageSlot find_page(const PageParams& pages, int sequence, int token, bool valid) {
  const auto [entry, slot] = pages.size.divide(token);
  const char* const address = pages.table + sequence * pages.sequence_stride_bytes + entry * pages.entry_stride_bytes;
  return {.page = ptx::load_if<4>(valid, address, ~0U), .slot = slot};
}

}  // namespace tilery
