// The kernels of a grouped GEMM and of a layer of experts.
#pragma once

#include <limits>
#include <span>
#include <vector>

#include "plan/catalogue.h"
#include "plan/gemm_kernels.h"

namespace tilery {

/// A tile for groups. Of those that a problem admits, the planner takes the first that suits its typical group.
struct GroupTile {
  static constexpr int any = std::numeric_limits<int>::max();

  GemmTile tile;
  bool splits_narrow_side;  // The groups share out the side of `n`, which may be as narrow as 16.
  int most_size = any;      // Of a typical group.
  int most_across = 0;      // It also suits any group, if the other side of the result is no longer.
};

/// For kernels that differ from this one only in their tile.
std::span<const GroupTile> group_tiles_for(const GemmConfig& config);

/// Whether the GEMM kernel exists for groups.
bool serves_groups(const GemmConfig& config);

enum class GroupJob : unsigned char { tabulate, upload, describe, route, combine_bf16, combine_fp16 };

constexpr GroupJob combine_job(DType type) { return type == bf16 ? GroupJob::combine_bf16 : GroupJob::combine_fp16; }

KernelSource group_job_source(GroupJob job);

/// `GroupJob::describe` for the kernels of a newer target than Hopper, whose tensor maps the portable one cannot write.
KernelSource describe_source(int target);

/// Does what that kernel of floats or complex parts does, to the inputs of groups that only the GPU knows.
KernelSource copy_groups_source(RepackKernel kernel);

/// Hopper's kernels for fp32 and complex groups that share their tensors.
std::vector<GemmConfig> shared_float_configs(Coverage coverage);

/// All tcgen05 or sm_120 kernels for groups that are otherwise like one of these.
std::vector<GemmConfig> blackwell_group_configs(std::span<const GemmConfig> dense);

/// All that takes groups or has a gated activation, given the kernels that do neither.
std::vector<KernelSource> grouped_and_gated_sources(std::span<const GemmConfig> plain, Coverage coverage);

}  // namespace tilery
