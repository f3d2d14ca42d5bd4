// Operations that are built on GEMM share its checks, whose messages speak of `gemm` and of its arguments.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "tilery/error.h"

namespace tilery {

struct NewName {
  std::string_view in_gemm;
  std::string_view name;
};

struct Renaming {
  std::string_view operation;
  std::initializer_list<NewName> arguments{};
  std::optional<std::int64_t> group{};

  /// A message that does not begin with "gemm: " stays as it is.
  [[nodiscard]] std::string apply(std::string_view message) const;
};

/// Returns what `body` does, and renames what it throws.
template <class Body>
auto renamed(const Renaming& renaming, const Body& body) {
  try {
    return body();
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(renaming.apply(error.what()));
  } catch (const Unavailable& error) {
    throw Unavailable(renaming.apply(error.what()));
  }
}

}  // namespace tilery
