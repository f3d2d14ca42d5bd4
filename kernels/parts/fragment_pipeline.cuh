#pragma once

#include "base.h"

namespace tilery {

/// A step has several pieces, and each is multiplied while the fragments of the next are loaded. So the last has to
/// wait for the next step, and hides that step's barrier.
template <class Fragments, int Pieces>
class FragmentPipeline {
 public:
  /// `meanwhile` is called between each two quarters of the step, with the number of the first.
  template <class Load, class Meanwhile, class Multiply>
  TILERY_DEVICE void step(Load load, Meanwhile meanwhile, Multiply multiply) {
    constexpr int quarter = Pieces / 4;
#pragma unroll
    for (int piece = 0; piece < Pieces; ++piece) {
      load(fragments_[piece % 2], piece);
      if (piece > 0 && piece % quarter == 0) meanwhile(piece / quarter - 1);
      multiply(fragments_[1 - piece % 2]);
    }
  }

  /// What is left to multiply after the last step.
  [[nodiscard]] TILERY_DEVICE const Fragments& last() const { return fragments_[1]; }

 private:
  Fragments fragments_[2] = {};  // The first step begins with a piece of zeros.
};

}  // namespace tilery
