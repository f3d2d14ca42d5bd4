#pragma once

#include <span>

namespace tilery {

struct EmbeddedHeader {
  const char* name;  // As a kernel includes it: "ptx/tensor_map.h".
  const char* text;
};

/// Every file under kernels/, and "tilery/enums.h". The build generates the definition.
std::span<const EmbeddedHeader> embedded_headers();

}  // namespace tilery
