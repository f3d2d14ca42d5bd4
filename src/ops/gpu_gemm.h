#pragma once

#include <memory>
#include <string>

#include "core/gemm_operands.h"
#include "ops/loaded_kernels.h"
#include "plan/gemm_layout.h"
#include "runtime/driver.h"

namespace tilery {

/// A GEMM planned for one GPU, with its kernels loaded.
class GpuGemm {
 public:
  GpuGemm(std::shared_ptr<Driver> driver, const GemmOperands& operands, const GemmChoices& choices);

  /// For operands with the planned shapes, strides and activation. Throws before the first launch, if at all.
  void run(const GemmOperands& operands, Workspace workspace, Stream stream) const;

  [[nodiscard]] const GpuDescription& gpu() const { return driver_->gpu(); }
  [[nodiscard]] std::size_t workspace_bytes() const { return workspace_bytes_; }
  [[nodiscard]] GemmChoices choices() const { return launch_.plan.choices(); }
  [[nodiscard]] std::string describe() const;

 private:
  struct Staged;

  [[nodiscard]] Staged stage(GemmLayout layout, void* workspace) const;
  [[nodiscard]] GemmProblem problem(const GemmLayout& layout) const;

  std::shared_ptr<Driver> driver_;
  Activation activation_;
  Placement a_;
  Placement b_;
  std::size_t workspace_bytes_ = 0;
  Sm90Launch launch_;
  Kernel repack_kernel_;
};

}  // namespace tilery
