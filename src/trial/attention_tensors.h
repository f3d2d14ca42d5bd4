#pragma once

#include <array>
#include <functional>
#include <optional>

#include "core/attention_operands.h"
#include "trial/attention_trial.h"
#include "trial/trial_tensor.h"

namespace tilery {

/// The tensors of one call of attention.
class AttentionTensors {
 public:
  /// Only allocates. Throws OutOfMemory if there is no room.
  AttentionTensors(const AttentionCase& test, Device device, Driver* driver);

  /// What a call on this GPU would make of the case, if it had room for any tensor. Nothing is allocated.
  static AttentionOperands made_up_operands(const AttentionCase& test, GpuDescription gpu);

  void fill();
  /// Takes the contents of a set for the same case, in the Driver's memory alone.
  void mirror(const AttentionTensors& other);

  /// Calls a function with the arguments of `attention`.
  auto call(const auto& function, Workspace workspace = {}, Stream stream = nullptr) const {
    Arguments given = arguments(&TrialTensor::view);
    given.options.workspace = workspace;
    given.options.stream = stream;
    return function(given.q, given.k, given.v, given.out, given.options);
  }
  [[nodiscard]] AttentionOperands host_operands() const;

  [[nodiscard]] double bytes() const { return bytes_; }
  TrialTensor& output() { return *tensors_[out]; }
  std::optional<TrialTensor>& log_sum_exp() { return tensors_[lse]; }

 private:
  enum Role : unsigned char { q, k, v, out, lse, mask, slopes, sinks, cu_seqlens_q, cu_seqlens_k, roles };

  struct Arguments {
    TensorView q;
    TensorView k;
    TensorView v;
    TensorView out;
    AttentionOptions options;
  };

  static std::array<std::optional<Layout>, roles> layouts(const AttentionCase& test);
  static Arguments arguments(const AttentionCase& test, const std::function<std::optional<TensorView>(Role)>& view);
  [[nodiscard]] Arguments arguments(TensorView (TrialTensor::*view_of)() const) const;
  void fill_inputs();

  const AttentionCase& test_;
  double bytes_ = 0;
  std::array<std::optional<TrialTensor>, roles> tensors_;
};

}  // namespace tilery
