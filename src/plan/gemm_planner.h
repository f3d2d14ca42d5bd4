// Chooses a kernel and its tile order, from a description of the GPU alone.
#pragma once

#include <cstdint>

#include "core/gpu.h"
#include "gemm/sm90_config.h"
#include "tilery/gemm.h"

namespace tilery {

struct GemmProblem {
  std::int64_t batch = 1;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  DType input = bf16;
  DType output = bf16;
  bool a_k_major = true;
  bool b_k_major = true;
  Activation activation = Activation::none;
  bool operator==(const GemmProblem&) const = default;
};

struct Sm90Plan {
  Sm90Config config{};
  ClusterShape cluster;
  int stages = 0;
  Raster raster = Raster::along_n;
  int swizzle = 1;
  int sm_limit = 0;

  [[nodiscard]] int cluster_ctas() const { return cluster.m * cluster.n; }
  [[nodiscard]] GemmChoices choices() const;
};

/// Throws InvalidArgument for choices that no kernel can follow, and Unavailable for a GPU that has no kernel.
Sm90Plan plan_sm90(const GemmProblem& problem, const GemmChoices& choices, const GpuDescription& gpu);

/// For a problem that has at least one tile. With K = 0 every tile still takes one step, over zeros.
TileSchedule make_schedule(const GemmProblem& problem, const Sm90Plan& plan);

}  // namespace tilery
