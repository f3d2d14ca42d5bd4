// Loads of data that is read once. The caches evict it first.
#pragma once

#include "base.h"

namespace tilery::ptx {

/// Four words from a multiple of 16 bytes; or zeros, with no access, unless `valid`.
TILERY_DEVICE void stream_vector_if(bool valid, const void* global, u32* words) {
  words[0] = words[1] = words[2] = words[3] = 0;
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4]; }"
               : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])
               : "l"(global), "r"(u32{valid}));
}

}  // namespace tilery::ptx
