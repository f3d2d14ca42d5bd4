// `atom` and `red`.
#include <cstring>

#include "emulator/numbers.h"
#include "emulator/step.h"

namespace tilery::emulator {
namespace {

using u64 = std::uint64_t;

enum class Operation : unsigned char {
  add,
  min,
  max,
  bit_and,
  bit_or,
  bit_xor,
  increment,
  decrement,
  exchange,
  compare_and_swap
};

/// All values are extended by the type.
u64 apply(Operation operation, Type type, u64 old, u64 value, u64 replacement) {
  const bool old_is_less =
      type.is_signed() ? static_cast<std::int64_t>(old) < static_cast<std::int64_t>(value) : old < value;
  switch (operation) {
    case Operation::add: return old + value;
    case Operation::min: return old_is_less ? old : value;
    case Operation::max: return old_is_less ? value : old;
    case Operation::bit_and: return old & value;
    case Operation::bit_or: return old | value;
    case Operation::bit_xor: return old ^ value;
    case Operation::increment: return old_is_less ? old + 1 : 0;
    case Operation::decrement: return old == 0 || old > value ? value : old - 1;
    case Operation::exchange: return value;
    case Operation::compare_and_swap: break;
  }
  return old == value ? replacement : old;
}

/// Subnormals of fp32 survive only in shared memory.
u64 add_floats(Type type, u64 old, u64 value, Pointer pointer) {
  if (type.bits == 64) return std::bit_cast<u64>(std::bit_cast<double>(old) + std::bit_cast<double>(value));
  const bool flush = !pointer.is_shared();
  return bits_of(flushed(flushed(float_of(old), flush) + flushed(float_of(value), flush), flush));
}

void decode_atomic(Decoder& d, bool returns) {
  d.take_any({"relaxed", "acquire", "release", "acq_rel"});
  d.take_any({"cta", "cluster", "gpu", "sys"});
  const Space space = d.space();
  const auto operation =
      static_cast<Operation>(d.require_any({"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"}));
  const Type type = d.type();
  if (type.bits < 32 || (type.kind == Type::Kind::floating && operation != Operation::add)) d.unknown();
  const std::size_t count = 1U << (d.take_any({"v2", "v4"}) + 1);
  if (count > 1 && (type.kind != Type::Kind::floating || type.bits != 32 || space != Space::global)) d.unknown();
  const std::vector<Slot> to = returns ? d.destinations(count) : std::vector<Slot>(count, Symbols::sink);
  const Address address = d.address(space);
  const std::vector<Slot> values = d.sources(count, type);
  const Slot replacement = operation == Operation::compare_and_swap ? d.source(type) : values[0];
  d.emit([=](Step& step) {
    ++step.progress.effects;
    step.for_each_lane([&](unsigned lane) {
      const Pointer pointer = step.pointer(address, lane);
      std::byte* data = access_atomically(step.origin, pointer, count * type.bytes(), returns, true);
      for (std::size_t i = 0; i < count; ++i, data += type.bytes()) {
        u64 old = 0;
        std::memcpy(&old, data, type.bytes());
        const u64 value = step[values[i]][lane];
        const u64 result = type.kind == Type::Kind::floating
                               ? add_floats(type, old, value, pointer)
                               : apply(operation, type, type.extend(old), type.extend(value), step[replacement][lane]);
        std::memcpy(data, &result, type.bytes());
        step[to[i]][lane] = old;
      }
    });
  });
}

}  // namespace

void add_atomic(Opcodes& opcodes) {
  opcodes["atom"] = [](Decoder& d) { decode_atomic(d, true); };
  opcodes["red"] = [](Decoder& d) { decode_atomic(d, false); };
}

}  // namespace tilery::emulator
