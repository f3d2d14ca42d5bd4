// cp.async, from global to shared memory.
#include <algorithm>
#include <utility>

#include "emulator/instructions/copy_groups.h"
#include "emulator/instructions/mbarrier.h"

namespace tilery::emulator {
namespace {

struct Piece {
  SharedPlace to;
  const std::byte* from;
  std::uint32_t bytes_read;
};

void decode_copy(Decoder& d) {
  const bool only_16 = d.require_any({"ca", "cg"}) == 1;
  d.require_any({"shared", "shared::cta"});
  d.require("global");
  const bool has_hint = d.take("L2::cache_hint");
  d.take_any({"L2::64B", "L2::128B", "L2::256B"});
  const Address to = d.address(Space::shared_cta);
  const Address from = d.address(Space::global);
  const auto bytes = static_cast<std::uint32_t>(d.immediate(only_16 ? 16 : 4, 16));
  if (!std::has_single_bit(bytes)) d.malformed("the size must be 4, 8 or 16");
  const auto ignores_source = d.next_register_bits() == pred.bits ? std::optional(d.predicate()) : std::nullopt;
  const auto source_bytes =
      !ignores_source && d.operands_left() > (has_hint ? 1 : 0) ? std::optional(d.source()) : std::nullopt;
  if (has_hint) d.source(b64);

  const auto start = [=](Step& step) {
    const Mask ignoring = ignores_source ? step.where(*ignores_source) : 0;
    std::vector<Piece> pieces;
    step.for_each_lane([&](unsigned lane) {
      const Pointer target = step.pointer(to, lane);
      const Pointer source = step.pointer(from, lane);
      auto bytes_read = source_bytes ? static_cast<std::uint32_t>(step[*source_bytes][lane]) : bytes;
      if ((ignoring >> lane & 1) != 0) bytes_read = 0;
      if (bytes_read > bytes) step.fail(Fault::illegal, "it would read ", bytes_read, " bytes into ", bytes, ".");
      check_alignment(step.origin, target, bytes);
      if (bytes_read > 0) check_alignment(step.origin, source, bytes);
      pieces.push_back(
          {.to = locate_shared(step.origin, target, bytes),
           .from = bytes_read > 0 ? access_global(reader(step.origin), source.address, bytes_read) : nullptr,
           .bytes_read = bytes_read});
    });

    CopyGroups& groups = step.warp.copies;
    const Access access = next_in_group(step, groups, "a cp.async");
    const auto land = [bytes, pieces = std::move(pieces), access](const AsyncCopy& copy) {
      if (copy.origin.warp.cta.exited()) return;  // Kernels often leave copies that nobody needs.
      const Accessor writer = Accessor{.origin = copy.origin, .clock = copy.clock, .access = access}.writing();
      for (const Piece& piece : pieces) {
        std::byte* const target = access_shared(writer, piece.to, bytes);
        std::fill(std::copy_n(piece.from, piece.bytes_read, target), target + bytes, std::byte{0});
      }
    };
    // Any lane's wait will do. The lanes of a warp share one clock, so it could not show whose data has landed.
    add_to_group(step, groups, ~Mask{0}, step.start_copy({land}));
  };
  d.emit([=](Step& step) { for_each_open_group(step, step.warp.copies, start); });
}

/// The copies that have yet to land. Those that have are forgotten, since a kernel that uses mbarriers may never wait
/// for a group. The newest stays, and stands for the rest of its group.
std::vector<std::shared_ptr<AsyncCopy>> copies_in_flight(CopyGroups& groups) {
  if (groups.members.empty()) return {};
  const CopyGroups::Member newest = groups.members.back();
  std::erase_if(groups.members, [&](const CopyGroups::Member& member) {
    return member.group == newest.group && member.copy != newest.copy && member.copy->stages.empty();
  });
  std::vector<std::shared_ptr<AsyncCopy>> copies;
  for (const CopyGroups::Member& member : groups.members) {
    if (!member.copy->stages.empty()) copies.push_back(member.copy);
  }
  return copies;
}

/// It publishes the earlier copies, and nothing else that the warp has written.
void decode_arrive(Decoder& d) {
  d.require("noinc");
  d.require("b64");
  d.emit([address = d.address(d.space())](Step& step) {
    std::vector<SharedPlace> barriers;
    step.for_each_lane([&](unsigned lane) { barriers.push_back(locate_own_mbarrier(step, address, lane)); });
    CopyGroups& groups = step.warp.copies;
    const Access access = next_in_group(step, groups, "a cp.async");
    ++groups.arrivals;
    step.start_copy(
        {[access, barriers = std::move(barriers), earlier = copies_in_flight(groups)](const AsyncCopy& copy) {
          for (const auto& other : earlier) complete(*other);
          if (copy.origin.warp.cta.exited()) return;
          for (const SharedPlace barrier : barriers)
            arrive_after({.origin = copy.origin, .clock = copy.clock, .access = access}, barrier);
        }});
  });
}

void emit_commit(Decoder& d) {
  d.emit([](Step& step) { commit_group(step, step.warp.copies); });
}

void emit_wait(Decoder& d, Epoch latest) {
  d.emit([=](Step& step) { wait_for_groups(step, step.warp.copies, latest, 1); });
}

}  // namespace

void add_async_copy(Opcodes& opcodes) {
  opcodes["cp.async"] = decode_copy;
  opcodes["cp.async.mbarrier.arrive"] = decode_arrive;
  opcodes["cp.async.commit_group"] = emit_commit;
  opcodes["cp.async.wait_group"] = [](Decoder& d) { emit_wait(d, d.immediate(0, 255)); };
  opcodes["cp.async.wait_all"] = [](Decoder& d) {
    emit_commit(d);
    emit_wait(d, 0);
  };
}

}  // namespace tilery::emulator
