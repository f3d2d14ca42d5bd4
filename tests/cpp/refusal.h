#pragma once

#include <gmock/gmock.h>

#include <string>

#include "tilery/error.h"

namespace tilery {

/// Matches a callable that throws InvalidArgument with `text` in its message.
inline auto is_refused_with(const std::string& text) {
  return testing::ThrowsMessage<InvalidArgument>(testing::HasSubstr(text));
}

}  // namespace tilery
