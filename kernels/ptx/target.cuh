// Which instructions a kernel may use. Where one is missing, its wrapper does the same with older ones.
#pragma once

#include "base.h"

#ifndef TILERY_TARGET
#define TILERY_TARGET 90
#endif

namespace tilery::ptx {

/// The compute capability whose instructions it keeps to. It may be compiled for a newer GPU.
inline constexpr int target = TILERY_TARGET;
/// Those with TMA.
inline constexpr bool from_hopper = target >= 90;
/// On sm_120 a copy that may lead to another CTA is a call to the driver, which sets gigabytes aside for it.
#define TILERY_HAS_CLUSTERS (TILERY_TARGET >= 90 && TILERY_TARGET < 120)
inline constexpr bool has_clusters = TILERY_HAS_CLUSTERS;
#ifdef TILERY_ON_HOPPER
inline constexpr bool is_on_hopper = true;  // Whatever the target.
#else
inline constexpr bool is_on_hopper = false;
#endif
/// Those with no ldmatrix, and only an MMA of 8 x 8 x 4.
inline constexpr bool is_volta = target < 75;

}  // namespace tilery::ptx
