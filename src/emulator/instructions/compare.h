// What `setp` does alike for integers and floats.
#pragma once

#include <array>

#include "emulator/step.h"

namespace tilery::emulator {

/// A relation is the set of outcomes for which it holds.
namespace outcome {
inline constexpr unsigned less = 1;
inline constexpr unsigned equal = 2;
inline constexpr unsigned greater = 4;
inline constexpr unsigned unordered = 8;
}  // namespace outcome

/// For eq, ne, lt, le, gt and ge.
inline constexpr std::array outcomes_of_relation{outcome::equal,   outcome::less | outcome::greater,
                                                 outcome::less,    outcome::less | outcome::equal,
                                                 outcome::greater, outcome::greater | outcome::equal};

/// Takes the modifier that names one between floats.
inline unsigned decode_relation(Decoder& d) {
  if (d.take("num")) return ~outcome::unordered;
  if (d.take("nan")) return outcome::unordered;
  const int or_unordered = d.take_any({"equ", "neu", "ltu", "leu", "gtu", "geu"});
  if (or_unordered >= 0) return outcomes_of_relation[or_unordered] | outcome::unordered;
  return outcomes_of_relation[d.require_any({"eq", "ne", "lt", "le", "gt", "ge"})];
}

inline unsigned compare_floats(double a, double b) {
  return a < b ? outcome::less : a > b ? outcome::greater : a == b ? outcome::equal : outcome::unordered;
}

template <class Compare>
void emit_comparison(Decoder& d, Type type, unsigned relation, Compare compare) {
  const Slot to = d.destination(pred);
  const Slot a = d.source(type);
  const Slot b = d.source(type);
  d.emit([=](Step& step) {
    step.assign(to, [&](std::uint64_t x, std::uint64_t y) { return (compare(x, y) & relation) != 0; }, a, b);
  });
}

}  // namespace tilery::emulator
