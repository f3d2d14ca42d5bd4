#pragma once

#include <memory>

#include "core/grouped_operands.h"
#include "ops/table_launch.h"

namespace tilery {

/// A GEMM over groups that share their tensors, planned for one GPU and with its kernels loaded.
class GpuSharedGroups {
 public:
  /// If it `gathers`, a has any number of rows, and each row of d names its own.
  GpuSharedGroups(const std::shared_ptr<Driver>& driver, const GroupedOperands& operands, const GemmChoices& choices,
                  BlackwellForm form, bool gathers = false);

  [[nodiscard]] const GroupedPlan& plan() const { return launch_.plan(); }
  [[nodiscard]] std::size_t workspace_bytes() const { return copy_bytes_ + launch_.workspace_bytes(); }

  /// These are for operands with the planned shapes, strides and alignment.
  [[nodiscard]] TableJob table_job(const GroupedOperands& operands, void* workspace) const;
  void tabulate(const LaunchQueue& queue, std::initializer_list<TableJob> jobs) const { launch_.tabulate(queue, jobs); }
  /// Both of those, for a GEMM that has the launch to itself. Unless it `clears`, what no group computes stays.
  void tabulate(const LaunchQueue& queue, const GroupedOperands& operands, void* workspace, bool clears) const;
  void multiply(const LaunchQueue& queue, const GroupedOperands& operands, void* workspace,
                const u32* sources = nullptr) const;

 private:
  TableLaunch launch_;
  CopyKernels copy_kernels_;
  std::size_t copy_bytes_ = 0;
};

}  // namespace tilery
