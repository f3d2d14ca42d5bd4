#pragma once

#include <cstddef>
#include <memory>

#include "groups/copy_params.h"
#include "ops/arena.h"
#include "ops/loaded_kernels.h"
#include "tilery/device_groups.h"

namespace tilery {

/// The launch that splits or expands the inputs of groups which only the GPU knows. Each group has room for the
/// greatest sizes.
class GroupCopies {
 public:
  /// Those of the copies.
  struct Descriptions {
    const GroupDescription* groups;
    const ComplexGroup* complex;
  };

  /// `model` is the layout of any group of their kind. The plan is for the greatest sizes, and has tiles.
  GroupCopies(const std::shared_ptr<Driver>& driver, const DeviceGroups& groups, const GemmLayout& model,
              const KernelPlan& plan);

  [[nodiscard]] std::size_t workspace_bytes() const;
  [[nodiscard]] Descriptions run(const LaunchQueue& queue, void* workspace) const;

 private:
  CopyGroupsParams placed(Arena& arena) const;

  std::size_t count_;
  bool is_complex_;
  CopyGroupsParams params_;  // But for the workspace.
  Kernel kernel_;
};

}  // namespace tilery
