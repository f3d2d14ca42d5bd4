// ldmatrix and stmatrix, on 8x8 matrices of 16-bit values.
#include <cstring>

#include "emulator/step.h"

namespace tilery::emulator {
namespace {

constexpr unsigned side = 8;
constexpr std::uint32_t row_bytes = side * sizeof(std::uint16_t);

struct Form {
  std::size_t matrices;
  bool transposed;
  Space space;
};

Form decode_form(Decoder& d) {
  for (const char* modifier : {"sync", "aligned", "m8n8", "b16"}) d.require(modifier);
  return {.matrices = 1U << d.require_any({"x1", "x2", "x4"}), .transposed = d.take("trans"), .space = d.space()};
}

/// Lane 8m + r points to row r of matrix m. Lane l holds elements 2l and 2l + 1 of each, counted along its rows or,
/// transposed, along its columns. `move` gets an element in shared memory and its half of a register.
template <class Move>
void for_each_element(Step& step, const Form& form, const Address& address, const std::vector<Slot>& registers,
                      bool writes, Move move) {
  if (!step.converged()) return;
  if (step.lanes != ~Mask{0}) step.fail(Fault::illegal, "it needs all 32 lanes.");
  const Accessor accessor = writes ? reader(step.origin).writing() : reader(step.origin);
  std::array<std::byte*, warp_lanes> rows{};
  for (unsigned lane = 0; lane < form.matrices * side; ++lane) {
    const Pointer pointer = step.pointer(address, lane);
    check_alignment(step.origin, pointer, row_bytes);
    rows[lane] = access_shared(accessor, locate_shared(step.origin, pointer, row_bytes), row_bytes);
  }
  for (std::size_t matrix = 0; matrix < form.matrices; ++matrix) {
    for (unsigned element = 0; element < side * side; ++element) {
      const unsigned row = form.transposed ? element % side : element / side;
      const unsigned column = form.transposed ? element / side : element % side;
      auto* const in_register = reinterpret_cast<std::byte*>(&step[registers[matrix]][element / 2]);
      move(rows[matrix * side + row] + 2 * column, in_register + 2 * (element % 2));
    }
  }
}

void decode_load(Decoder& d) {
  const Form form = decode_form(d);
  const std::vector<Slot> to = d.destinations(form.matrices);
  const Address address = d.address(form.space);
  d.emit([=](Step& step) {
    for_each_element(step, form, address, to, false,
                     [](const std::byte* shared, std::byte* half) { std::memcpy(half, shared, 2); });
  });
}

void decode_store(Decoder& d) {
  const Form form = decode_form(d);
  const Address address = d.address(form.space);
  const std::vector<Slot> from = d.sources(form.matrices);
  d.emit([=](Step& step) {
    for_each_element(step, form, address, from, true,
                     [](std::byte* shared, const std::byte* half) { std::memcpy(shared, half, 2); });
  });
}

}  // namespace

void add_matrix_copy(Opcodes& opcodes) {
  opcodes["ldmatrix"] = decode_load;
  opcodes["stmatrix"] = decode_store;
}

}  // namespace tilery::emulator
