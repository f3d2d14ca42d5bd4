#pragma once

#include <cstdlib>
#include <string>

namespace tilery {

/// The variable's value. Unset and empty are the same.
inline std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace tilery
