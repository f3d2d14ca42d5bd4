// The tuning file that the process has loaded.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "plan/tuning_file.h"
#include "tilery/tuning.h"

namespace tilery {

/// It changes with every `load_tuning`, and costs one relaxed atomic read.
std::uint64_t tuning_generation();

/// Never null. Until `load_tuning` is called it is the file that TILERY_TUNING names, and throws if that is bad.
std::shared_ptr<const TuningFile> loaded_tuning();

struct Tuned {
  GemmChoices choices;
  std::filesystem::path path;
  std::size_t line;
};

/// The loaded entry that applies to this call, if any.
std::optional<Tuned> find_tuned(const GemmProblem& problem, const GemmChoices& choices, const GpuDescription& gpu);

}  // namespace tilery
