#pragma once

#include "core/gpu.h"
#include "core/text.h"

namespace tilery {

/// A kernel that passes its one parameter to a device function.
inline KernelSource entry_point(const std::string& name, std::string_view header, std::string_view params, int threads,
                                std::string_view function, int resident_ctas = 1) {
  // A Turing's SM holds no more threads, and a Volta would spill to hold them.
  const int fitting = 1024 / threads;
  const std::string resident =
      resident_ctas > fitting ? concat("ptx::target < 80 ? ", fitting, " : ", resident_ctas) : concat(resident_ctas);
  // Without the second launch bound, ptxas ignores setmaxnreg.
  return {.name = name,
          .text = concat(
              "#include \"", header, "\"\nusing namespace tilery;\nextern \"C\" __global__ __launch_bounds__(", threads,
              ", ", resident, ") void ", name, "(const __grid_constant__ ", params, " p) {\n  ", function, "(p);\n}\n"),
          .arch = "sm_90a"};
}

/// On a Hopper too, it then keeps to older instructions. Every other GPU sets a target of its own.
inline void make_portable(KernelSource& source) {
  source.text.insert(0, concat("#ifndef TILERY_TARGET\n#define TILERY_TARGET ", newest_portable_target,
                               "\n#define TILERY_ON_HOPPER\n#endif\n"));
}

}  // namespace tilery
