// The two launches that every grouped GEMM ends with: one writes the table, and the other works through it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "groups/params.h"
#include "ops/arena.h"
#include "ops/loaded_kernels.h"
#include "plan/gemm_layout.h"
#include "plan/grouped_kernels.h"
#include "plan/grouped_plan.h"

namespace tilery {

Kernel load_group_job(const std::shared_ptr<Driver>& driver, GroupJob job);

/// Clears another matrix as that completed job does its own, and makes no table.
TableJob clearing_job(TableJob job, const RestParams& rest);

class TableLaunch {
 public:
  TableLaunch(const std::shared_ptr<Driver>& driver, const GroupedPlan& plan);

  [[nodiscard]] const GroupedPlan& plan() const { return plan_; }
  [[nodiscard]] std::size_t workspace_bytes() const;

  /// `job` says where the sizes are, and what is to be cleared. This fills in the rest.
  [[nodiscard]] TableJob completed(TableJob job, void* workspace) const;
  /// The jobs have the same groups, and may be those of other launches.
  void tabulate(const LaunchQueue& queue, std::initializer_list<TableJob> jobs) const;
  void multiply(const LaunchQueue& queue, GemmParams gemm, void* workspace) const;

 private:
  struct Workspace {
    TableParams table;
    Quad* slots;
    u32* counters;
  };

  Workspace place(Arena& arena) const;

  GroupedPlan plan_;
  Kernel tabulate_;
  LoadedKernel gemm_;
};

}  // namespace tilery
