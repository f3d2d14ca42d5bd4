#pragma once

#include <filesystem>
#include <optional>

namespace tilery {

/// Makes later calls on all threads follow a file that `tilery tune` wrote. It takes the place of any earlier file and
/// of TILERY_TUNING, and std::nullopt leaves none. Plans that exist stay as they are.
///
/// Throws InvalidArgument with the line and the cause, and then changes nothing.
void load_tuning(const std::optional<std::filesystem::path>& path);

}  // namespace tilery
