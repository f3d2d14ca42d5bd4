// mma.sync.m8n8k4 on fp16, with sums in fp32. Each quad of the lower half of a warp, with the one 16 lanes on, makes a
// product of its own.
#include <cstring>

#include "emulator/instructions/mma_fragments.h"
#include "emulator/numbers.h"

namespace tilery::emulator {
namespace {

constexpr unsigned side = 8;
constexpr unsigned depth = 4;
constexpr unsigned quad_lanes = 4;
constexpr unsigned products = warp_lanes / side;
constexpr unsigned element_bytes = 2;

struct Input {
  std::vector<Slot> slots;
  bool along_k;  // A lane holds one line. Otherwise it holds one k of four lines.
};

struct Mma {
  std::vector<Slot> d;
  Input a;
  Input b;
  std::vector<Slot> c;
};

/// Of the eight that share a product.
unsigned lane_of(unsigned product, unsigned member) {
  return product * quad_lanes + member % quad_lanes + member / quad_lanes * (warp_lanes / 2);
}

/// The rest of each line is zeros, which take no part in a sum.
std::array<MmaLine, side> read_lines(const Warp& warp, const Input& input, unsigned product) {
  std::array<MmaLine, side> lines{};
  for (unsigned member = 0; member < side; ++member) {
    for (unsigned i = 0; i < depth; ++i) {
      const unsigned line = input.along_k ? member : member / quad_lanes * quad_lanes + i;
      const std::size_t k = input.along_k ? i : member % quad_lanes;
      const std::uint64_t bits = warp.registers[input.slots[i / 2]][lane_of(product, member)] >> i % 2 * 16;
      std::memcpy(&lines[line][k * element_bytes], &bits, element_bytes);
    }
  }
  return lines;
}

/// Calls `visit(value, index)` for each register of each lane, with the index of its sum in row-major order.
template <class Visit>
void for_each_sum(Warp& warp, Slots slots, unsigned product, Visit visit) {
  for (unsigned member = 0; member < side; ++member) {
    for (unsigned i = 0; i < slots.size(); ++i) {
      const unsigned row = (member & 5) + (i & 2);
      const unsigned column = (member & 2) + (i & 5);
      visit(warp.registers[slots[i]][lane_of(product, member)], row * side + column);
    }
  }
}

void execute(Step& step, const Mma& mma) {
  if (!step.converged()) return;
  if (step.lanes != ~Mask{0}) step.fail(Fault::illegal, "it needs all 32 lanes.");
  for (unsigned product = 0; product < products; ++product) {
    const auto a = read_lines(step.warp, mma.a, product);
    const auto b = read_lines(step.warp, mma.b, product);
    std::array<float, std::size_t{side} * side> sums{};
    for_each_sum(step.warp, mma.c, product, [&](std::uint64_t value, unsigned at) { sums[at] = float_of(value); });
    multiply_accumulate({.format = mma_fp16, .lines = a}, {.format = mma_fp16, .lines = b}, sums);
    for_each_sum(step.warp, mma.d, product, [&](std::uint64_t& value, unsigned at) { value = bits_of(sums[at]); });
  }
  step.cost = 64;
}

}  // namespace

void add_volta_mma(Opcodes& opcodes) {
  for (const std::string_view a : {"row", "col"}) {
    for (const std::string_view b : {"row", "col"}) {
      opcodes[concat("mma.sync.aligned.m8n8k4.", a, '.', b, ".f32.f16.f16.f32")] = [=](Decoder& d) {
        const Mma mma{.d = d.destinations(side, f32),
                      .a = {.slots = d.sources(2), .along_k = a == "row"},
                      .b = {.slots = d.sources(2), .along_k = b == "col"},
                      .c = d.sources(side, f32)};
        d.emit([mma](Step& step) { execute(step, mma); });
      };
    }
  }
}

}  // namespace tilery::emulator
