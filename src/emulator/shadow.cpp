#include "emulator/shadow.h"

#include <bit>

namespace tilery::emulator {

std::optional<Conflict> Shadow::touch(std::uint32_t offset, std::uint32_t bytes, const Access& access,
                                      const Clock& clock) {
  for (const std::uint32_t end = offset + bytes; offset < end;) {
    const std::uint32_t unit = offset / unit_bytes;
    const std::uint32_t count = std::min(end, (unit + 1) * unit_bytes) - offset;
    const auto mask = static_cast<std::uint16_t>(((1U << count) - 1) << offset % unit_bytes);
    std::vector<Record>& records = units_[unit];
    for (auto& [earlier, earlier_mask] : records) {
      if ((earlier_mask & mask) == 0) continue;
      if ((earlier.writes || access.writes) && !(earlier.atomic && access.atomic)) {
        const bool ordered = earlier.epoch <= clock.seen[earlier.agent];
        const bool needs_fence = check_proxy_fences_ && access.async_proxy && earlier.writes && !earlier.async_proxy;
        if (!ordered || (needs_fence && earlier.epoch > clock.fenced[earlier.agent])) {
          const std::uint32_t first_byte = std::countr_zero(static_cast<unsigned>(earlier_mask & mask));
          return Conflict{.earlier = earlier, .offset = unit * unit_bytes + first_byte, .lacks_only_fence = ordered};
        }
      }
      // Whatever would race with a record that is dropped here also races with the one that replaces it.
      const bool repeats =
          earlier.agent == access.agent && earlier.writes == access.writes && earlier.atomic == access.atomic;
      if (repeats || (access.writes && !access.atomic)) earlier_mask &= ~mask;
    }
    std::erase_if(records, [](const Record& record) { return record.byte_mask == 0; });
    if (!records.empty() && records.back().access == access) {
      records.back().byte_mask |= mask;
    } else {
      records.push_back({.access = access, .byte_mask = mask});
    }
    offset += count;
  }
  return {};
}

}  // namespace tilery::emulator
