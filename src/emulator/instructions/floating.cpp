// Floating-point arithmetic, rounded to nearest. The approximate instructions give the nearest result, not the
// hardware's bits.
#include <cmath>
#include <tuple>

#include "core/float16.h"
#include "emulator/instructions/compare.h"
#include "emulator/numbers.h"
#include "numbers/codes.h"

namespace tilery::emulator {
namespace {

template <std::size_t Sources, class Function>
void emit_arithmetic(Decoder& d, Function function) {
  d.require("f32");
  const bool flush = d.take("ftz");
  const Slot to = d.destination();
  std::array<Slot, Sources> from{};
  for (Slot& slot : from) slot = d.source(f32);
  const auto on_bits = [=](auto... bits) {
    return bits_of(flushed(function(flushed(float_of(bits), flush)...), flush));
  };
  d.emit([=](Step& step) { std::apply([&](auto... slots) { step.assign(to, on_bits, slots...); }, from); });
}

/// `modes` are the modifiers, of which one may be given, that all come to the nearest result here.
template <std::size_t Sources, class Function, class... Modes>
auto arithmetic(Function function, Modes... modes) {
  return [=](Decoder& d) {
    d.take_any({modes...});
    emit_arithmetic<Sources>(d, function);
  };
}

template <class Function>
void emit_on_pairs(Decoder& d, DType type, Function function) {
  const Slot to = d.destination();
  const std::array from{d.source(), d.source()};
  const auto half = [=](std::uint64_t a, std::uint64_t b) {
    const float result = function(numbers::decode(type, a & 0xffff), numbers::decode(type, b & 0xffff));
    return numbers::encode(type, result, numbers::Overflow::special);
  };
  const auto both = [=](std::uint64_t a, std::uint64_t b) { return half(a >> 16, b >> 16) << 16 | half(a, b); };
  d.emit([=](Step& step) { step.assign(to, both, from[0], from[1]); });
}

/// In fp32 first, which rounds no differently: it has more than twice their bits.
template <class Function>
auto on_one_or_pairs(Function function) {
  return [=](Decoder& d) {
    d.take("rn");
    const int pairs = d.take_any({"bf16x2", "f16x2"});
    if (pairs >= 0) return emit_on_pairs(d, pairs == 0 ? bf16 : fp16, function);
    emit_arithmetic<2>(d, function);
  };
}

/// Rounded to odd, so that a second rounding gives what a single one would.
double odd_sum(double a, double b) {
  const double sum = a + b;
  const double error = std::abs(a) > std::abs(b) ? a - sum + b : b - sum + a;
  const bool moves = std::isfinite(sum) && error != 0 && std::bit_cast<std::uint64_t>(sum) % 2 == 0;
  return moves ? std::nextafter(sum, error * INFINITY) : sum;
}

void decode_fma(Decoder& d) {
  if (!d.take("bf16x2")) return emit_arithmetic<3>(d, [](float a, float b, float c) { return std::fma(a, b, c); });
  const Slot to = d.destination();
  const std::array from{d.source(), d.source(), d.source()};
  const auto half = [](std::uint64_t a, std::uint64_t b, std::uint64_t c) -> std::uint64_t {
    const double result = odd_sum(Bf16::decode(a) * Bf16::decode(b), Bf16::decode(c));
    return std::isnan(result) ? 0x7fff : Bf16::encode(result);
  };
  const auto both = [=](std::uint64_t a, std::uint64_t b, std::uint64_t c) {
    return half(a >> 16, b >> 16, c >> 16) << 16 | half(a, b, c);
  };
  d.emit([=](Step& step) { step.assign(to, both, from[0], from[1], from[2]); });
}

void decode_extreme(Decoder& d, bool largest) {
  const bool passes_nan = d.take("NaN");
  const bool of_magnitudes = d.take("xorsign");
  if (of_magnitudes) d.require("abs");
  const auto pick = [=](float a, float b) {
    if (std::isnan(a) || std::isnan(b)) return std::isnan(a) == passes_nan ? a : b;
    const bool a_is_less = a < b || (a == b && std::signbit(a));
    return a_is_less == largest ? b : a;
  };
  const auto extreme = [=](float a, float b) {
    if (!of_magnitudes) return pick(a, b);
    return std::copysign(pick(std::abs(a), std::abs(b)), std::signbit(a) != std::signbit(b) ? -1.0F : 1.0F);
  };
  const int pairs = d.take_any({"bf16x2", "f16x2"});
  if (pairs >= 0) return emit_on_pairs(d, pairs == 0 ? bf16 : fp16, extreme);
  emit_arithmetic<2>(d, extreme);
}

void decode_setp(Decoder& d) {
  d.require("f32");
  const bool flush = d.take("ftz");
  emit_comparison(d, f32, decode_relation(d), [flush](std::uint64_t a_bits, std::uint64_t b_bits) {
    return compare_floats(flushed(float_of(a_bits), flush), flushed(float_of(b_bits), flush));
  });
}

}  // namespace

void add_floating(Opcodes& opcodes) {
  opcodes["add float"] = arithmetic<2>([](float a, float b) { return a + b; }, "rn");
  opcodes["sub float"] = on_one_or_pairs([](float a, float b) { return a - b; });
  opcodes["mul float"] = on_one_or_pairs([](float a, float b) { return a * b; });
  opcodes["div float"] = arithmetic<2>([](float a, float b) { return a / b; }, "rn", "approx", "full");
  opcodes["abs float"] = arithmetic<1>([](float a) { return std::abs(a); });
  opcodes["neg float"] = arithmetic<1>([](float a) { return -a; });
  opcodes["min float"] = [](Decoder& d) { decode_extreme(d, false); };
  opcodes["max float"] = [](Decoder& d) { decode_extreme(d, true); };
  opcodes["setp float"] = decode_setp;
  opcodes["fma.rn"] = decode_fma;
  opcodes["rcp"] = arithmetic<1>([](float a) { return 1 / a; }, "rn", "approx");
  opcodes["sqrt"] = arithmetic<1>([](float a) { return std::sqrt(a); }, "rn", "approx");
  opcodes["ex2.approx"] = arithmetic<1>([](float a) { return std::exp2(a); });
  opcodes["lg2.approx"] = arithmetic<1>([](float a) { return std::log2(a); });
  opcodes["tanh.approx"] = arithmetic<1>([](float a) { return std::tanh(a); });
}

}  // namespace tilery::emulator
