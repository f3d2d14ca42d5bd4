// Turns addresses into bytes, with every check on the way.
#pragma once

#include "emulator/decoder.h"
#include "emulator/state.h"

namespace tilery::emulator {

/// Generic addresses of shared memory and of parameters lie in windows where the host has no memory.
inline constexpr std::uint64_t shared_window = 0xf5f5ULL << 48;
inline constexpr std::uint64_t param_window = 0xf6f6ULL << 48;

struct Pointer {
  Space space = Space::generic;
  std::uint64_t address = 0;

  /// In the space that a generic address points into.
  [[nodiscard]] Pointer resolved() const;
  [[nodiscard]] bool is_shared() const { return space == Space::shared_cta || space == Space::shared_cluster; }
};

struct SharedPlace {
  Cta* cta = nullptr;
  std::uint32_t offset = 0;
};

/// Who makes an access, and what they know.
struct Accessor {
  Origin origin;
  const Clock& clock;
  Access access;

  [[nodiscard]] Accessor writing() const;
};

/// An ordinary read by the warp itself.
Accessor reader(const Origin& origin);

void check_alignment(const Origin& origin, Pointer pointer, std::uint32_t alignment);

/// Faults unless the bytes are in the shared memory of a CTA that the pointer may reach.
SharedPlace locate_shared(const Origin& origin, Pointer pointer, std::uint32_t bytes);

/// Each of these checks bounds, and the first two races, before it gives the bytes.
std::byte* access_shared(const Accessor& accessor, SharedPlace place, std::uint32_t bytes);
std::byte* access_global(const Accessor& accessor, std::uint64_t address, std::uint32_t bytes);
/// In any space, aligned to its size.
std::byte* access(const Accessor& accessor, Pointer pointer, std::uint32_t bytes);

/// For an atomic access, which may pass on what its warp knows through a flag in shared memory.
std::byte* access_atomically(const Origin& origin, Pointer pointer, std::uint32_t bytes, bool reads, bool writes);

std::string hex(std::uint64_t value);

}  // namespace tilery::emulator
