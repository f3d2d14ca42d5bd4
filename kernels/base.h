// What every kernel header relies on. NVRTC compiles them with no toolkit and no standard library.
#pragma once

#include "tilery/enums.h"
#include "tilery/schedule/integers.h"

#ifdef __CUDACC__
#define TILERY_DEVICE __device__ __forceinline__
#endif

namespace tilery {

inline constexpr int warp_threads = 32;
inline constexpr int warpgroup_warps = 4;
inline constexpr int warpgroup_threads = warpgroup_warps * warp_threads;

}  // namespace tilery
