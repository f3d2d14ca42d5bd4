// The plan for a GroupedCase, and what the GPU makes of its sizes: what `tilery explain grouped` shows.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "plan/group_timeline.h"
#include "trial/grouped_trial.h"

namespace tilery {

struct ExplainedGroup {
  std::int64_t blocks = 0;  // Of tiles, each for one cluster.
  int parts = 1;            // Into which the K of each block is cut.
  bool heavy = false;       // The tensor cores set its pace, and not memory.
};

struct GroupedExplanation {
  std::string kernel;
  GemmChoices choices;  // That reproduce the plan.
  std::int64_t typical_size = 0;
  int workers = 0;  // Clusters.
  bool may_cut = false;
  bool has_classes = false;  // Heavy groups are told from light ones.
  std::int64_t entries = 0;
  double padding_share = 0;  // Of the multiplications that the entries span.
  std::vector<ExplainedGroup> groups;
  GroupTimeline timeline;
};

/// Needs no GPU and no compiler. Throws as the call would. The case is not a list, and its sizes are valid.
GroupedExplanation explain_grouped(const GroupedCase& test, const GpuDescription& gpu);

}  // namespace tilery
