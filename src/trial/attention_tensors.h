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

  /// After a call that appends, brings the host's inputs up to date and counts the wrong elements of the cache.
  std::int64_t fetch_cache();

  [[nodiscard]] double bytes() const { return bytes_; }
  TrialTensor& output() { return *tensors_[out]; }
  std::optional<TrialTensor>& log_sum_exp() { return tensors_[lse]; }

 private:
  enum Role : unsigned char {
    q,
    k,
    v,
    out,
    lse,
    mask,
    slopes,
    sinks,
    cu_seqlens_q,
    cu_seqlens_k,
    lengths,
    page_table,
    new_k,
    new_v,
    cu_seqlens_new,
    cos,
    sin,
    q_scale,
    k_scale,
    v_scale,
    out_scale,
    roles
  };

  using Layouts = std::array<std::optional<Layout>, roles>;
  using Views = std::function<std::optional<TensorView>(Role)>;

  struct Arguments {
    TensorView q;
    TensorView k;
    TensorView v;
    TensorView out;
    AttentionOptions options;
  };

  static Layouts layouts(const AttentionCase& test);
  static void lay_out_cache(const AttentionCase& test, Layouts& all);
  static void lay_out_scales(const AttentionCase& test, Layouts& all);
  static AttentionOptions options(const AttentionCase& test, const Views& view);
  static Arguments arguments(const AttentionCase& test, const Views& view);
  [[nodiscard]] Arguments arguments(TensorView (TrialTensor::*view_of)() const) const;
  static AttentionOperands on_cpu(Arguments given);
  void fill_inputs();
  void append_expected();

  const AttentionCase& test_;
  double bytes_ = 0;
  std::array<std::optional<TrialTensor>, roles> tensors_;
  std::array<std::optional<TrialTensor>, roles> expected_;  // Of k and v, on the host, after a call that appends.
};

}  // namespace tilery
