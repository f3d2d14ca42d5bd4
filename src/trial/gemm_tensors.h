// The tensors of a GemmCase.
#pragma once

#include <optional>

#include "core/gemm_operands.h"
#include "ops/gemm_validate.h"
#include "trial/gemm_trial.h"
#include "trial/trial_operand.h"

namespace tilery {

/// Throws OutOfMemory unless the host has room for so many bytes, and so has the Driver if there is one. `what` begins
/// the message.
void require_room(const std::string& what, double bytes, Device device, const Driver* driver);

struct GemmLayouts {
  /// Throws InvalidArgument for a negative size.
  explicit GemmLayouts(const GemmCase& test, const std::optional<GroupAxis>& grouping = {},
                       bool bias_per_group = false);

  [[nodiscard]] double bytes() const;
  void require_room(Device device, const Driver* driver, std::string_view operation = "gemm") const;

  OperandLayout a;
  OperandLayout b;
  OperandLayout d;
  std::optional<Layout> c;  // When C is d, this is for the copy that the checker needs.
  std::optional<Layout> bias;
};

struct Holes {
  Unused a;
  Unused b;
  Unused c;
};

class GemmTensors {
 public:
  /// Only allocates. `test` must outlive the tensors.
  GemmTensors(const GemmCase& test, const GemmLayouts& layouts, Device device, Driver* driver);

  void fill(const Holes& holes = {});
  /// Takes the contents of another set, in the Driver's memory alone.
  void mirror(const GemmTensors& other);

  [[nodiscard]] const Operand& a() const { return a_.operand(); }
  [[nodiscard]] const Operand& b() const { return b_.operand(); }
  [[nodiscard]] const Operand& d() const { return d_.operand(); }
  [[nodiscard]] GemmOptions options(Workspace workspace = {}, Stream stream = nullptr) const;

  TrialOperand& output() { return d_; }
  /// The call in host memory, with C as it was before the call.
  [[nodiscard]] GemmOperands host_operands(const std::optional<GroupAxis>& grouping = {}) const;

 private:
  const GemmCase& test_;
  TrialOperand a_;
  TrialOperand b_;
  TrialOperand d_;
  std::optional<TrialTensor> c_;
  std::optional<TrialTensor> bias_;
};

}  // namespace tilery
