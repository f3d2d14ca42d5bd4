// Reads tuning files, and adds to them. All three functions throw InvalidArgument with the path, line and cause.
#pragma once

#include <filesystem>
#include <vector>

#include "plan/tuning_entry.h"

namespace tilery {

struct TuningFile {
  struct Row {
    TuningEntry entry;
    std::size_t line;  // From 1.
  };

  std::filesystem::path path;
  std::vector<Row> rows;

  /// Null if there is none.
  [[nodiscard]] const Row* find(const TuningKey& key) const;
};

TuningFile read_tuning(const std::filesystem::path& path);

/// Replaces the line with the same key, or adds one, and keeps all other lines. A reader sees the old file or the whole
/// new one. A file that cannot be loaded is refused, and stays as it is.
void save_tuning(const std::filesystem::path& path, const TuningEntry& entry);

/// Refuses what `save_tuning` would, and changes nothing.
void check_can_save_tuning(const std::filesystem::path& path);

}  // namespace tilery
