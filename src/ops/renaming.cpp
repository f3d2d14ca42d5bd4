#include "ops/renaming.h"

#include "core/text.h"

namespace tilery {

std::string Renaming::apply(std::string_view message) const {
  constexpr std::string_view prefix = "gemm: ";
  if (!message.starts_with(prefix)) return std::string(message);
  std::string text(message.substr(prefix.size()));
  for (const auto& [in_gemm, name] : arguments) {
    for (const char after : {'`', '.'}) {
      const std::string old = concat('`', in_gemm, after);
      for (std::size_t at = text.find(old); at != std::string::npos; at = text.find(old, at + name.size() + 2))
        text.replace(at + 1, in_gemm.size(), name);
    }
  }
  return concat(operation, ": ", group ? concat("group ", *group, ": ") : "", text);
}

}  // namespace tilery
