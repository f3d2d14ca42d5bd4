// The race checker. Two accesses to a byte race if one writes and neither happens before the other, so a race is found
// whichever of them the seed lets go first.
#pragma once

#include <optional>
#include <vector>

#include "emulator/clock.h"

namespace tilery::emulator {

struct Access {
  bool writes = false;
  bool atomic = false;       // Atomic accesses never race with each other.
  bool async_proxy = false;  // By TMA or the tensor cores.
  Agent agent = 0;
  Epoch epoch = 0;
  std::uint32_t statement = 0;
  bool operator==(const Access&) const = default;
};

struct Conflict {
  Access earlier;
  std::uint32_t offset = 0;
  bool lacks_only_fence = false;
};

/// The accesses to one CTA's shared memory that a later one could still race with.
class Shadow {
 public:
  Shadow(std::uint32_t bytes, bool check_proxy_fences)
      : units_((bytes + unit_bytes - 1) / unit_bytes), check_proxy_fences_(check_proxy_fences) {}

  /// Checks an access by someone who knows `clock`, and records it.
  std::optional<Conflict> touch(std::uint32_t offset, std::uint32_t bytes, const Access& access, const Clock& clock);

 private:
  static constexpr std::uint32_t unit_bytes = 16;

  struct Record {
    Access access;
    std::uint16_t byte_mask;
  };

  std::vector<std::vector<Record>> units_;
  bool check_proxy_fences_;
};

}  // namespace tilery::emulator
