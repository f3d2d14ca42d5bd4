// wgmma. It computes at once, but to the checks it reads its operands and holds its registers from its start until a
// wait_group covers it, so every moment that the ISA allows is judged in one run.
#include <algorithm>
#include <cstring>
#include <type_traits>

#include "core/float16.h"
#include "emulator/numbers.h"
#include "emulator/step.h"
#include "emulator/tensor_core.h"
#include "emulator/tensor_map.h"

namespace tilery::emulator {
namespace {

constexpr unsigned rows = 64;
constexpr unsigned rows_per_warp = rows / warpgroup_warps;

struct Factor {
  MmaFormat format;
  std::vector<Slot> slots;  // A descriptor, or four registers of A.
  bool negated = false;
  bool transposed = false;
};

struct Mma {
  unsigned columns = 0;
  std::vector<Slot> sums;
  bool fp16_sums = false;  // Two in each register.
  Factor a;
  Factor b;
  Slot accumulate = 0;
};

struct Descriptor {
  explicit Descriptor(std::uint64_t bits)
      : start(field(bits, 0)),
        leading_bytes(field(bits, 16)),
        stride_bytes(field(bits, 32)),
        swizzle_bytes(bits >> 62 == 0 ? 0 : 256 >> (bits >> 62)),
        base_offset(bits >> 49 & 7) {}

  static std::uint32_t field(std::uint64_t bits, int shift) { return (bits >> shift & 0x3fff) * unit_bytes; }

  /// Of byte `byte` in row `row`, where the rows run along K if the operand is K-major, and across it otherwise.
  [[nodiscard]] std::uint32_t address(std::uint32_t row, std::uint32_t byte, bool transposed) const {
    const std::uint32_t width = std::max(swizzle_bytes, unit_bytes);
    const bool exchanged = transposed && swizzle_bytes == 0;
    const std::uint32_t down = exchanged ? leading_bytes : stride_bytes;
    const std::uint32_t across = exchanged ? stride_bytes : leading_bytes;
    return swizzled(start + row / 8 * down + row % 8 * width + byte / width * across + byte % width, swizzle_bytes);
  }

  std::uint32_t start;
  std::uint32_t leading_bytes;
  std::uint32_t stride_bytes;
  std::uint32_t swizzle_bytes;
  std::uint32_t base_offset;
};

using Warps = std::array<Warp*, warpgroup_warps>;

std::uint64_t same_in_all_lanes(const Origin& origin, const Warps& warps, Slot slot, Type type) {
  const std::uint64_t value = type.extend(warps[0]->registers[slot][0]);
  for (const Warp* warp : warps) {
    if (std::ranges::any_of(warp->registers[slot], [&](std::uint64_t other) { return type.extend(other) != value; })) {
      fault(origin, Fault::illegal, "a descriptor or scale-d differs among the threads of the warpgroup.");
    }
  }
  return value;
}

std::vector<MmaLine> read_shared(const Accessor& accessor, const Warps& warps, const Factor& factor, unsigned count) {
  const Descriptor descriptor(same_in_all_lanes(accessor.origin, warps, factor.slots[0], b64));
  if (descriptor.base_offset != 0)
    fault(accessor.origin, Fault::illegal, "the emulator does not know descriptors with a base offset.");
  const auto unit = [&](std::uint32_t row, std::uint32_t byte) {
    const Pointer pointer{.space = Space::shared_cta, .address = descriptor.address(row, byte, factor.transposed)};
    return access_shared(accessor, locate_shared(accessor.origin, pointer, unit_bytes), unit_bytes);
  };
  std::vector<MmaLine> lines(count);
  if (!factor.transposed) {
    for (unsigned line = 0; line < count; ++line) {
      for (std::uint32_t byte = 0; byte < sizeof(MmaLine); byte += unit_bytes)
        std::memcpy(&lines[line][byte], unit(line, byte), unit_bytes);
    }
    return lines;
  }
  constexpr unsigned per_unit = unit_bytes / 2;  // Only 16-bit operands can be transposed.
  for (std::uint32_t k = 0; k < sizeof(MmaLine) / 2; ++k) {
    for (unsigned first = 0; first < count; first += per_unit) {
      const std::byte* const from = unit(k, 2 * first);
      for (unsigned i = 0; i < per_unit; ++i) std::memcpy(&lines[first + i][2 * k], from + 2 * i, 2);
    }
  }
  return lines;
}

/// Calls `visit(value, row, column)` for each register of each lane. A lane holds `per_row` neighbouring columns of a
/// row, then the same of the row 8 below, and then both again further right, past those of the rest of its quad.
template <class Visit>
void for_each_fragment(const Warps& warps, const std::vector<Slot>& slots, unsigned per_row, Visit visit) {
  for (unsigned warp = 0; warp < warps.size(); ++warp) {
    for (unsigned i = 0; i < slots.size(); ++i) {
      Row& values = warps[warp]->registers[slots[i]];
      const unsigned first_row = warp * rows_per_warp + i / per_row % 2 * 8;
      const unsigned first_column = i / (2 * per_row) * 4 * per_row + i % per_row;
      for (unsigned lane = 0; lane < warp_lanes; ++lane)
        visit(values[lane], first_row + lane / 4, first_column + lane % 4 * per_row);
    }
  }
}

std::vector<MmaLine> read_registers(const Warps& warps, const Factor& factor) {
  std::vector<MmaLine> lines(rows);
  for_each_fragment(warps, factor.slots, 1, [&](std::uint64_t& value, unsigned row, unsigned word) {
    std::memcpy(&lines[row][4 * word], &value, 4);
  });
  return lines;
}

/// MMAs run in order, so one may add to the sums of another of its shape, or read the same A, without a wait.
void hold(const Origin& origin, Warp& warp, const std::vector<Slot>& slots, MmaUse use) {
  for (const Slot slot : slots) {
    if (warp.in_flight(slot) && warp.mma_uses[slot].columns != use.columns) {
      fault(origin, Fault::accumulator_in_flight,
            "it takes a register that another wgmma, which no wgmma.wait_group has waited for, uses in another way.");
    }
    warp.mma_uses[slot] = use;
  }
}

template <class Sum>
void update_sums(const Warps& warps, const Mma& mma, std::span<const MmaLine> a, std::span<const MmaLine> b,
                 bool accumulates) {
  std::vector<Sum> sums(rows * mma.columns);
  if (accumulates) {
    for_each_fragment(warps, mma.sums, 2, [&](std::uint64_t value, unsigned row, unsigned column) {
      sums[row * mma.columns + column] = std::bit_cast<Sum>(static_cast<std::uint32_t>(value));
    });
  }
  multiply_accumulate({.format = mma.a.format, .lines = a, .negated = mma.a.negated},
                      {.format = mma.b.format, .lines = b, .negated = mma.b.negated}, sums);
  for_each_fragment(warps, mma.sums, 2, [&](std::uint64_t& value, unsigned row, unsigned column) {
    const Sum sum = sums[row * mma.columns + column];
    if constexpr (std::is_integral_v<Sum>) {
      value = sum;
    } else {
      value = bits_of(sum);
    }
  });
}

void update_fp16_sums(const Warps& warps, const Mma& mma, std::span<const MmaLine> a, std::span<const MmaLine> b,
                      bool accumulates) {
  std::vector<float> sums(rows * mma.columns);
  if (accumulates) {
    for_each_fragment(warps, mma.sums, 1, [&](std::uint64_t value, unsigned row, unsigned pair) {
      for (unsigned half = 0; half < 2; ++half)
        sums[row * mma.columns + 2 * pair + half] = static_cast<float>(Fp16::decode(value >> 16 * half & 0xffff));
    });
  }
  multiply_accumulate({.format = mma.a.format, .lines = a, .negated = mma.a.negated},
                      {.format = mma.b.format, .lines = b, .negated = mma.b.negated}, sums, /*to_fp16=*/true);
  const auto code = [](float sum) -> std::uint64_t { return std::isnan(sum) ? 0x7fff : Fp16::encode(sum); };
  for_each_fragment(warps, mma.sums, 1, [&](std::uint64_t& value, unsigned row, unsigned pair) {
    const float* const two = &sums[row * mma.columns + 2 * pair];
    value = code(two[1]) << 16 | code(two[0]);
  });
}

void execute(const Origin& origin, const Warps& warps, Agent agent, const Mma& mma) {
  Clock clock;
  for (const Warp* warp : warps) clock.join(warp->clock);
  const Epoch group = origin.warp.mma_committed + 1;
  const Accessor accessor{
      .origin = origin,
      .clock = clock,
      .access = {.async_proxy = true, .agent = agent, .epoch = group, .statement = origin.statement}};
  const bool a_in_registers = mma.a.slots.size() > 1;
  const std::vector<MmaLine> a =
      a_in_registers ? read_registers(warps, mma.a) : read_shared(accessor, warps, mma.a, rows);
  const std::vector<MmaLine> b = read_shared(accessor, warps, mma.b, mma.columns);

  const auto update = mma.fp16_sums               ? update_fp16_sums
                      : mma.a.format.is_integer() ? update_sums<std::uint32_t>
                                                  : update_sums<float>;
  update(warps, mma, a, b, same_in_all_lanes(origin, warps, mma.accumulate, pred) != 0);

  for (Warp* warp : warps) {
    warp->mma_issued = group;
    hold(origin, *warp, mma.sums, {.group = group, .columns = mma.columns});
    if (a_in_registers) hold(origin, *warp, mma.a.slots, {.group = group});
  }
}

Warpgroup& warpgroup_of(Warp& warp) { return warp.cta.warpgroups[warp.index / warpgroup_warps]; }
unsigned bit_of(const Warp& warp) { return 1U << warp.index % warpgroup_warps; }

void arrive(Step& step, const Mma& mma) {
  if (!step.converged()) return;
  Warp& warp = step.warp;
  const unsigned first = warp.index / warpgroup_warps * warpgroup_warps;
  if (step.lanes != ~Mask{0} || first + warpgroup_warps > warp.cta.warps.size())
    step.fail(Fault::illegal, "it needs a whole warpgroup of 128 threads.");
  if (!warp.mma_fenced) step.fail(Fault::illegal, "no wgmma.fence comes before the warp's first MMA.");
  Warpgroup& group = warpgroup_of(warp);
  if (group.arrived != 0 && group.statement != step.origin.statement) {
    step.fail(Fault::illegal, "other warps of its warpgroup are at ", warp.launch().program.locate(group.statement),
              ".");
  }
  group.statement = step.origin.statement;
  group.arrived |= bit_of(warp);
  ++step.progress.effects;
  if (std::popcount(group.arrived) < static_cast<int>(warpgroup_warps)) return;

  if (!group.agent)
    group.agent =
        warp.cta.cluster.add_agent(concat("a wgmma of ", warp.cta.name(), ", warps ", first, " to ", first + 3));
  Warps warps;
  for (unsigned i = 0; i < warps.size(); ++i) warps[i] = &warp.cta.warps[first + i];
  execute(step.origin, warps, *group.agent, mma);
  group.arrived = 0;
  step.cost = 16 * mma.columns;
}

MmaFormat decode_format(Decoder& d) {
  constexpr std::array formats{std::pair("f16", mma_fp16),  std::pair("bf16", mma_bf16), std::pair("tf32", mma_tf32),
                               std::pair("e4m3", mma_e4m3), std::pair("e5m2", mma_e5m2), std::pair("s8", mma_s8),
                               std::pair("u8", mma_u8)};
  const std::string_view name = d.next_modifier();
  for (const auto& [known, format] : formats) {
    if (name == known) return format;
  }
  d.unknown();
}

void decode_types(Decoder& d, Mma& mma) {
  const std::string_view shape = d.next_modifier();
  const std::string_view sum_type = d.next_modifier();
  mma.a.format = decode_format(d);
  mma.b.format = decode_format(d);
  const bool integer = mma.a.format.is_integer();
  mma.fp16_sums = sum_type == "f16" && mma.a.format.bytes == 2 && mma.a.format.fraction_bits == mma_fp16.fraction_bits;
  if ((!mma.fp16_sums && sum_type != (integer ? "s32" : "f32")) || mma.b.format.is_integer() != integer) d.unknown();
  const int bytes = mma.a.format.bytes;
  if (mma.b.format.bytes != bytes || (bytes > 1 && mma.a.format.exponent_bits != mma.b.format.exponent_bits))
    d.unknown();
  for (mma.columns = 8; shape != concat("m64n", mma.columns, 'k', sizeof(MmaLine) / bytes); mma.columns += 8) {
    if (mma.columns == 256) d.unknown();
  }
  // The manual's list for integers ends at 224, but ptxas goes on to 256.
  if (integer && mma.columns > 32 && mma.columns % 16 != 0) d.unknown();
}

bool decode_negation(Decoder& d) {
  const std::int64_t scale = d.immediate(-1, 1);
  if (scale == 0) d.malformed("a scale must be 1 or -1");
  return scale < 0;
}

void decode_mma(Decoder& d) {
  Mma mma;
  decode_types(d, mma);
  mma.sums = d.destinations(mma.columns / (mma.fp16_sums ? 4 : 2));
  const bool a_in_registers = d.vector_size() > 0;
  mma.a.slots = d.sources(a_in_registers ? 4 : 1, a_in_registers ? b32 : b64);
  d.allow_in_flight();  // `hold` checks them.
  mma.b.slots = d.sources(1, b64);
  mma.accumulate = d.source(pred);
  if (!mma.a.format.is_integer()) {
    mma.a.negated = decode_negation(d);
    mma.b.negated = decode_negation(d);
  }
  if (mma.a.format.bytes == 2) {
    if (!a_in_registers) mma.a.transposed = d.immediate(0, 1) == 1;
    mma.b.transposed = d.immediate(0, 1) == 1;
  }
  d.emit([mma](Step& step) { arrive(step, mma); });
  d.emit([](Step& step) {
    if ((warpgroup_of(step.warp).arrived & bit_of(step.warp)) != 0)
      step.wait([] { return "the other warps of its warpgroup"; });
  });
}

void decode_wait(Decoder& d) {
  d.emit([latest = static_cast<Epoch>(d.immediate(0, 255))](Step& step) {
    if (!step.converged()) return;
    Warp& warp = step.warp;
    warp.mma_waited = std::max(warp.mma_waited, warp.mma_committed - std::min(latest, warp.mma_committed));
    if (const auto agent = warpgroup_of(warp).agent) warp.clock.seen.raise(*agent, warp.mma_waited);
  });
}

}  // namespace

void add_wgmma(Opcodes& opcodes) {
  opcodes["wgmma.mma_async.sync.aligned"] = decode_mma;
  opcodes["wgmma.wait_group.sync.aligned"] = decode_wait;
  opcodes["wgmma.fence.sync.aligned"] = [](Decoder& d) {
    d.emit([](Step& step) { step.warp.mma_fenced |= step.converged(); });
  };
  opcodes["wgmma.commit_group.sync.aligned"] = [](Decoder& d) {
    d.emit([](Step& step) {
      if (step.converged()) ++step.warp.mma_committed;
    });
  };
}

}  // namespace tilery::emulator
