// The GEMM kernels that need only mma.sync, and what each target can compute with them.
#pragma once

#include <span>
#include <string_view>

#include "plan/gemm_plan.h"
#include "plan/grouped_kernels.h"

namespace tilery {

inline constexpr std::string_view portable_kernel_name = "portable";

/// Whether B is first copied, to be K-major. The one tile that could take its halves as they lie would spill.
constexpr bool must_turn_b(bool a_is_sparse, Activation activation, bool b_k_major) {
  return a_is_sparse && gates_by_halves(activation) && !b_k_major;
}

/// The problem with its `target` set, and with any copy that only that target needs. Refuses a kernel that the GPU
/// cannot run.
GemmProblem on_gpu(GemmProblem problem, const GemmChoices& choices, const GpuDescription& gpu);

std::span<const GemmTile> portable_tiles(const GemmProblem& problem);
std::span<const GroupTile> portable_group_tiles(const GemmConfig& config);

/// Whether there is such a kernel. It may still not fit into a GPU's shared memory.
bool is_portable_kernel(const GemmConfig& config, bool swapped);

/// Whether the target has the instructions. The precision is settled.
bool can_compute(const GemmProblem& problem);

/// Refuses types that the target lacks, and choices that are only for Hopper's kernels.
void check_portable(const GemmProblem& problem, const GemmChoices& choices, const GpuDescription& gpu);

}  // namespace tilery
