// One line of a tuning file. docs/tuning.md defines the format, which every later release must still read.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "plan/gemm_plan.h"

namespace tilery {

/// What a call must match for an entry to apply.
struct TuningKey {
  std::string gpu;
  int sm_count = 0;
  GemmProblem problem;
  int sm_limit = 0;  // At most `sm_count`.
  bool batch_invariant = false;
  bool constant_b = false;
  bool fast_accumulate = false;  // Only where it makes a difference.

  /// The GPU's name may differ in letter case.
  bool operator==(const TuningKey& other) const;
};

/// Nothing if the caller names a choice that is no part of a key, or if the inputs are fp32 or fp64.
std::optional<TuningKey> tuning_key(const GemmProblem& problem, const GemmChoices& choices, const GpuDescription& gpu);

struct TuningEntry {
  TuningKey key;
  GemmChoices choices;  // With the key's own limit and promises.

  /// For the key's GPU, which need not be present, and a problem that has the key.
  [[nodiscard]] KernelPlan plan(const GemmProblem& problem) const;
  [[nodiscard]] KernelPlan plan() const { return plan(key.problem); }
};

std::string format_tuning_entry(const TuningEntry& entry);

/// Throws InvalidArgument with the cause, also if the planner refuses the entry.
TuningEntry parse_tuning_entry(std::string_view line);

/// Only ASCII letters change, whatever the locale.
std::string lower_case(std::string_view text);

}  // namespace tilery
