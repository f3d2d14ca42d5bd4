// fp64: its arithmetic, its MMA and its accesses.
#pragma once

#include "ptx/target.cuh"

namespace tilery::ptx {

TILERY_DEVICE double fma(double a, double b, double c) { return __fma_rn(a, b, c); }

/// d (16 x 8) += a (16 x 4) * b (4 x 8), from sm_80 on. A quad of lanes holds two rows of a, 8 apart, and a column of
/// b. The sums lie as those of any other MMA. Only Hopper takes all 16 rows at once.
TILERY_DEVICE void double_mma(double* d, const double* a, double b) {
  if constexpr (is_on_hopper) {
    asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
        : "d"(a[0]), "d"(a[1]), "d"(b));
  } else {
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
          : "+d"(d[i]), "+d"(d[i + 1])
          : "d"(a[i / 2]), "d"(b));
    }
  }
}

TILERY_DEVICE double load_shared_double(u32 shared) {
  double value;
  asm volatile("ld.shared.f64 %0, [%1];" : "=d"(value) : "r"(shared) : "memory");
  return value;
}

/// Or 0, with no access, unless `valid`.
TILERY_DEVICE double load_double_if(bool valid, const void* global) {
  double value = 0;
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.f64 %0, [%1]; }"
               : "+d"(value)
               : "l"(global), "r"(u32{valid}));
  return value;
}

/// Loads two values; or leaves them, with no access, unless `valid`.
TILERY_DEVICE void replace_if(bool valid, double* pair, const void* global) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p ld.global.v2.f64 {%0, %1}, [%2]; }"
               : "+d"(pair[0]), "+d"(pair[1])
               : "l"(global), "r"(u32{valid}));
}

TILERY_DEVICE void store_double_if(bool valid, void* global, double value) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p st.global.f64 [%0], %1; }" ::"l"(global), "d"(value),
               "r"(u32{valid}));
}

TILERY_DEVICE void store_doubles_if(bool valid, void* global, const double* pair) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p st.global.v2.f64 [%0], {%1, %2}; }" ::"l"(global),
               "d"(pair[0]), "d"(pair[1]), "r"(u32{valid}));
}

/// Two values.
template <bool Integers>
TILERY_DEVICE void add_atomically(void* global, const double* pair) {
  static_assert(!Integers);
#pragma unroll
  for (int i = 0; i < 2; ++i)
    asm volatile("red.relaxed.gpu.global.add.f64 [%0], %1;" ::"l"(static_cast<double*>(global) + i), "d"(pair[i]));
}

}  // namespace tilery::ptx
