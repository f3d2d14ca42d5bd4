#include "emulation_stack.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>
#include <vector>

namespace tilery::python {
namespace {

thread_local std::vector<std::shared_ptr<const Emulator>> entered;
// Only the innermost block has an Emulation, so the others can end in any order.
thread_local std::optional<Emulation> innermost;

void follow_innermost() {
  innermost.reset();
  if (!entered.empty()) innermost.emplace(*entered.back());
}

}  // namespace

void enter_emulation(std::shared_ptr<const Emulator> emulator) {
  entered.push_back(std::move(emulator));
  follow_innermost();
}

void leave_emulation(const std::shared_ptr<const Emulator>& emulator) {
  const auto latest = std::find(entered.rbegin(), entered.rend(), emulator);
  if (latest == entered.rend()) {
    throw Error(
        "emulate: this thread has not entered the emulation. End each `with` block on the thread that began it.");
  }
  entered.erase(std::next(latest).base());
  follow_innermost();
}

}  // namespace tilery::python
