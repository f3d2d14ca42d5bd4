// The two launches that every grouped GEMM ends with: one writes the table, and the other works through it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "groups/params.h"
#include "ops/loaded_kernels.h"
#include "plan/gemm_layout.h"
#include "plan/grouped_kernels.h"
#include "plan/grouped_plan.h"

namespace tilery {

/// Hands out a workspace in pieces that start on lines of L2. Given none, it only counts.
class Arena {
 public:
  explicit Arena(void* start = nullptr) : start_(reinterpret_cast<std::uintptr_t>(start)) {}

  template <class T = char>
  T* take(std::size_t count) {
    const auto address = round_up<std::uintptr_t>(start_ + bytes_, l2_line_bytes);
    bytes_ += with_slack(count * sizeof(T));
    return reinterpret_cast<T*>(address);
  }
  /// Enough at any alignment.
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  std::uintptr_t start_;
  std::size_t bytes_ = 0;
};

Kernel load_group_job(const std::shared_ptr<Driver>& driver, GroupJob job);

class TableLaunch {
 public:
  TableLaunch(const std::shared_ptr<Driver>& driver, const GroupedPlan& plan);

  [[nodiscard]] const GroupedPlan& plan() const { return plan_; }
  [[nodiscard]] std::size_t workspace_bytes() const;

  /// `job` says where the sizes are, and what is to be cleared. This fills in the rest.
  [[nodiscard]] TableJob completed(TableJob job, void* workspace) const;
  /// The jobs have the same groups, and may be those of other launches.
  void tabulate(const LaunchQueue& queue, std::initializer_list<TableJob> jobs) const;
  void multiply(const LaunchQueue& queue, Sm90Params gemm, void* workspace) const;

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
