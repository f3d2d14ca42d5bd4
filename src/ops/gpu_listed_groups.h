#pragma once

#include <limits>
#include <memory>

#include "groups/params.h"
#include "ops/table_launch.h"

namespace tilery {

/// A GroupDescription holds only fp32 factors.
struct DoubleFactors {
  double alpha;
  double beta;
};

/// A GEMM over groups that are described in the GPU's memory, planned for that GPU and with its kernels loaded.
class GpuListedGroups {
 public:
  /// The K of each description is clamped to `most_k`.
  GpuListedGroups(const std::shared_ptr<Driver>& driver, const GroupedProblem& problem, const GemmChoices& choices,
                  int most_k = std::numeric_limits<int>::max());

  [[nodiscard]] const GroupedPlan& plan() const { return launch_.plan(); }
  [[nodiscard]] std::size_t workspace_bytes() const;

  /// Of the model, in the caller's terms, only the types, the blocks of scales and the dense axis of d count.
  void run(const LaunchQueue& queue, const GroupDescription* groups, const GemmLayout& model, DType bias_type,
           void* workspace, const ComplexGroup* complex = nullptr, const DoubleFactors* factors = nullptr) const;

 private:
  TableLaunch launch_;
  Kernel describe_;
  int most_k_;
};

}  // namespace tilery
