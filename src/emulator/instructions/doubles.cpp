// fp64: arithmetic that is rounded to nearest, comparisons, and the MMA. A NaN has the host's bits.
#include <array>
#include <cmath>
#include <tuple>

#include "emulator/instructions/compare.h"

namespace tilery::emulator {
namespace {

using u64 = std::uint64_t;

double double_of(u64 bits) { return std::bit_cast<double>(bits); }

/// It needs these modifiers beside its type.
template <std::size_t Sources, class Function, class... Modifiers>
auto arithmetic(Function function, Modifiers... modifiers) {
  return [=](Decoder& d) {
    (d.require("f64"), ..., d.require(modifiers));
    const Slot to = d.destination(f64);
    std::array<Slot, Sources> from{};
    for (Slot& slot : from) slot = d.source(f64);
    const auto on_bits = [=](auto... bits) { return std::bit_cast<u64>(function(double_of(bits)...)); };
    d.emit([=](Step& step) { std::apply([&](auto... slots) { step.assign(to, on_bits, slots...); }, from); });
  };
}

/// For those that round to nearest whether or not they say so.
template <class Function>
auto basic(Function function) {
  return [=](Decoder& d) {
    d.take("rn");
    arithmetic<2>(function)(d);
  };
}

/// It reads and writes only the upper words, and flushes subnormals. Within that it is the quotient cut short, and not
/// the hardware's bits.
double rough_reciprocal(double x) {
  const auto rough = [](double value) {
    if (std::isnan(value)) return value;
    return std::isnormal(value) || std::isinf(value) ? double_of(std::bit_cast<u64>(value) >> 32 << 32)
                                                     : std::copysign(0.0, value);
  };
  return rough(1 / rough(x));
}

void decode_setp(Decoder& d) {
  d.require("f64");
  emit_comparison(d, f64, decode_relation(d), [](u64 a, u64 b) { return compare_floats(double_of(a), double_of(b)); });
}

/// For each 8 rows, one register of A and two of the sums.
struct DoubleMma {
  std::vector<Slot> d;
  std::vector<Slot> a;
  Slot b;
  std::vector<Slot> c;
};

/// A quad of lanes holds a row of A, a column of B and a row of the sums. Each sum is a chain of fused multiply-adds in
/// the order of K.
void execute(Step& step, const DoubleMma& mma) {
  constexpr unsigned quad_lanes = 4;
  if (!step.converged()) return;
  if (step.lanes != ~Mask{0}) step.fail(Fault::illegal, "it needs all 32 lanes.");
  std::array<Row, 4> sums{};  // A destination may be a source too.
  for (std::size_t i = 0; i < mma.d.size(); ++i) {
    for (unsigned lane = 0; lane < warp_lanes; ++lane) {
      const unsigned row = lane / quad_lanes;
      const std::size_t column = lane % quad_lanes * 2 + i % 2;
      double sum = double_of(step[mma.c[i]][lane]);
      for (unsigned k = 0; k < quad_lanes; ++k) {
        sum = std::fma(double_of(step[mma.a[i / 2]][row * quad_lanes + k]),
                       double_of(step[mma.b][column * quad_lanes + k]), sum);
      }
      sums[i][lane] = std::bit_cast<u64>(sum);
    }
  }
  for (std::size_t i = 0; i < mma.d.size(); ++i) step[mma.d[i]] = sums[i];
  step.cost = 4 * mma.d.size();
}

void decode_mma(Decoder& d) {
  const std::size_t halves = d.require_any({"m8n8k4", "m16n8k4"}) + 1;
  for (const std::string_view modifier : {"row", "col", "f64", "f64", "f64", "f64"}) {
    if (d.next_modifier() != modifier) d.unknown();
  }
  const DoubleMma mma{.d = d.destinations(2 * halves, f64),
                      .a = d.sources(halves, f64),
                      .b = d.source(f64),
                      .c = d.sources(2 * halves, f64)};
  d.emit([mma](Step& step) { execute(step, mma); });
}

}  // namespace

void add_doubles(Opcodes& opcodes) {
  opcodes["add double"] = basic([](double a, double b) { return a + b; });
  opcodes["sub double"] = basic([](double a, double b) { return a - b; });
  opcodes["mul double"] = basic([](double a, double b) { return a * b; });
  opcodes["div double"] = arithmetic<2>([](double a, double b) { return a / b; }, "rn");
  opcodes["fma.rn double"] = arithmetic<3>([](double a, double b, double c) { return std::fma(a, b, c); });
  opcodes["abs double"] = arithmetic<1>([](double a) { return std::abs(a); });
  opcodes["neg double"] = arithmetic<1>([](double a) { return -a; });
  opcodes["rcp double"] = arithmetic<1>(rough_reciprocal, "approx", "ftz");
  opcodes["setp double"] = decode_setp;
  opcodes["mma.sync.aligned double"] = decode_mma;
}

}  // namespace tilery::emulator
