// The Hopper kernels that exist, and their source text.
#pragma once

#include <array>
#include <string_view>

#include "core/gpu.h"
#include "gemm/sm90_config.h"

namespace tilery {

inline constexpr std::array<std::string_view, 3> sm90_kernel_names{"sm90_single", "sm90_cooperative", "sm90_pingpong"};

constexpr std::string_view kernel_name(Consumers consumers) { return sm90_kernel_names[static_cast<int>(consumers)]; }

struct Sm90Tile {
  Consumers consumers;
  int m;
  int n;
  bool automatic = false;  // The planner considers it unasked. Few are, so that all sizes of M share a few kernels.
};

/// Every tile in multiples of 64 that leaves a thread at most 128 accumulators.
inline constexpr auto sm90_tiles = std::to_array<Sm90Tile>({
    {Consumers::cooperative, 128, 256, true},
    {Consumers::cooperative, 128, 192, true},
    {Consumers::cooperative, 128, 128, true},
    {Consumers::cooperative, 128, 64},
    {Consumers::cooperative, 256, 128},
    {Consumers::cooperative, 256, 64},
    {Consumers::pingpong, 128, 128},
    {Consumers::pingpong, 128, 64},
    {Consumers::pingpong, 64, 256},
    {Consumers::pingpong, 64, 192},
    {Consumers::pingpong, 64, 128, true},
    {Consumers::pingpong, 64, 64},
    {Consumers::single, 128, 128},
    {Consumers::single, 128, 64},
    {Consumers::single, 64, 256},
    {Consumers::single, 64, 192},
    {Consumers::single, 64, 128},
    {Consumers::single, 64, 64, true},
});

KernelSource sm90_gemm_source(const Sm90Config& config);
KernelSource repack_source();

}  // namespace tilery
