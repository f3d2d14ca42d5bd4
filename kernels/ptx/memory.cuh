// Ordinary accesses that C++ cannot spell.
#pragma once

#include "ptx/thread.cuh"

namespace tilery::ptx {

TILERY_DEVICE u32 shared_address(const void* pointer) { return static_cast<u32>(__cvta_generic_to_shared(pointer)); }

/// For a whole warp. The address holds the CTA's rank in its cluster. Without the shuffle, ptxas would work it out
/// afresh from a slow special register in every loop, which costs a GEMM from 1% to 7%.
template <class Layout>
TILERY_DEVICE Layout& dynamic_shared() {
  static_assert(alignof(Layout) <= 1024);
  extern __shared__ __align__(1024) char dynamic_shared_bytes[];
  return *static_cast<Layout*>(__cvta_shared_to_generic(uniform(shared_address(dynamic_shared_bytes))));
}

TILERY_DEVICE void store_pair(u32 shared, const u32* words) {
  asm volatile("st.shared.v2.u32 [%0], {%1, %2};" ::"r"(shared), "r"(words[0]), "r"(words[1]) : "memory");
}

TILERY_DEVICE void store_word(u32 shared, u32 word) {
  asm volatile("st.shared.u32 [%0], %1;" ::"r"(shared), "r"(word) : "memory");
}

TILERY_DEVICE void store_vector(u32 shared, const u32* words) {
  asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(shared), "r"(words[0]), "r"(words[1]), "r"(words[2]),
               "r"(words[3])
               : "memory");
}

TILERY_DEVICE void load_vector(const void* global, u32* words) {
  asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(global));
}

/// One, two or four words.
template <int Words>
TILERY_DEVICE void load_shared(u32 shared, u32* words) {
  if constexpr (Words == 1) asm volatile("ld.shared.u32 %0, [%1];" : "=r"(words[0]) : "r"(shared) : "memory");
  if constexpr (Words == 2)
    asm volatile("ld.shared.v2.u32 {%0, %1}, [%2];" : "=r"(words[0]), "=r"(words[1]) : "r"(shared) : "memory");
  if constexpr (Words == 4) {
    asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared)
                 : "memory");
  }
}

/// Two or four words; or zeros, with no access, unless `valid`.
template <int Words>
TILERY_DEVICE void load_or_clear(bool valid, const void* global, u32 (&words)[Words]) {
#pragma unroll
  for (u32& word : words) word = 0;
  if constexpr (Words == 2) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p ld.global.v2.u32 {%0, %1}, [%2]; }"
                 : "+r"(words[0]), "+r"(words[1])
                 : "l"(global), "r"(u32{valid}));
  } else {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.v4.u32 {%0, %1, %2, %3}, [%4]; }"
                 : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])
                 : "l"(global), "r"(u32{valid}));
  }
}

/// The low half of a word, and `Distance` bytes on, its high half.
template <int Distance>
TILERY_DEVICE void store_halves(u32 shared, u32 word) {
  asm volatile(
      "{ .reg .b16 low, high; mov.b32 {low, high}, %1; st.shared.u16 [%0], low; st.shared.u16 [%0+%2], high; }" ::"r"(
          shared),
      "r"(word), "n"(Distance)
      : "memory");
}

TILERY_DEVICE void load_pair(u32 shared, float& first, float& second) {
  asm volatile("ld.shared.v2.f32 {%0, %1}, [%2];" : "=f"(first), "=f"(second) : "r"(shared) : "memory");
}

/// values = values * scale + addends, for four of them, with the addends in shared memory. As one statement it
/// compiles faster.
TILERY_DEVICE void scale_and_add(float* values, float scale, u32 addends) {
  asm volatile(
      "{ .reg .f32 a, b, c, d; ld.shared.v4.f32 {a, b, c, d}, [%5]; "
      "fma.rn.f32 %0, %0, %4, a; fma.rn.f32 %1, %1, %4, b; fma.rn.f32 %2, %2, %4, c; fma.rn.f32 %3, %3, %4, d; }"
      : "+f"(values[0]), "+f"(values[1]), "+f"(values[2]), "+f"(values[3])
      : "f"(scale), "r"(addends));
}

// The predicates stay inside these statements: as C++ branches, dozens of them would slow the compiler down.

/// Stores four 8x8 matrices of 16-bit values. Lane l gives the address of row l % 8 of matrix l / 8, or of that column
/// if `transposed`.
TILERY_DEVICE void store_matrices(u32 line, bool transposed, const u32* words) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %5, 0; @!p stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4}; "
      "@p stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4}; }" ::"r"(line),
      "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]), "r"(u32{transposed})
      : "memory");
}

/// This lane's word of one matrix. It fetches the addresses from the lanes that name them.
template <bool Transposed>
TILERY_DEVICE u32 load_matrix_by_lanes(u32 line, u32 matrix) {
  const u32 row = lane_index() / 4;
  const u32 column = lane_index() % 4 * 2;
  u32 words[2];
  if constexpr (Transposed) {
    load_shared<1>(from_lane(line, 8 * matrix + column) + row / 2 * 4, words);
    load_shared<1>(from_lane(line, 8 * matrix + column + 1) + row / 2 * 4, words + 1);
    return pick_bytes(words[0], words[1], row % 2 == 0 ? 0x5410 : 0x7632);
  }
  load_shared<1>(from_lane(line, 8 * matrix + row) + column * 2, words);
  return words[0];
}

/// The reverse of `store_matrices`.
template <bool Transposed>
TILERY_DEVICE void load_matrices(u32 line, u32* words) {
#pragma unroll
  for (u32 i = 0; is_volta && i < 4; ++i) words[i] = load_matrix_by_lanes<Transposed>(line, i);
#define TILERY_LDMATRIX(form)                                                             \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])           \
               : "r"(line)                                                                \
               : "memory")
  if constexpr (!is_volta && Transposed) TILERY_LDMATRIX(".trans");
  if constexpr (!is_volta && !Transposed) TILERY_LDMATRIX("");
#undef TILERY_LDMATRIX
}

/// An element of 1, 2 or 4 bytes, extended with zeros; or `otherwise`, with no access, unless `valid`.
template <int Bytes>
TILERY_DEVICE u32 load_if(bool valid, const void* global, u32 otherwise = 0) {
  static_assert(Bytes == 1 || Bytes == 2 || Bytes == 4);
  u32 bits = otherwise;
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.u%3 %0, [%1]; }"
               : "+r"(bits)
               : "l"(global), "r"(u32{valid}), "n"(8 * Bytes));
  return bits;
}

/// The same, of 4 bytes if `wide`, else 2.
TILERY_DEVICE u32 load_if(bool valid, bool wide, const void* global) {
  u32 bits = 0;
  asm volatile(
      "{ .reg .pred p, q; setp.eq.b32 p, %2, 2; setp.eq.b32 q, %2, 4; "
      "@p ld.global.u16 %0, [%1]; @q ld.global.u32 %0, [%1]; }"
      : "+r"(bits)
      : "l"(global), "r"(valid ? wide ? 4 : 2 : 0));
  return bits;
}

/// An element of 1, 2 or 4 `bytes`, extended with zeros; or, for 0 bytes, `otherwise`.
TILERY_DEVICE u32 load_or(u32 otherwise, int bytes, const void* global) {
  asm volatile(
      "{ .reg .pred p, q, r; setp.eq.b32 p, %2, 1; setp.eq.b32 q, %2, 2; setp.eq.b32 r, %2, 4; "
      "@p ld.global.u8 %0, [%1]; @q ld.global.u16 %0, [%1]; @r ld.global.u32 %0, [%1]; }"
      : "+r"(otherwise)
      : "l"(global), "r"(bytes));
  return otherwise;
}

template <int Bytes>
TILERY_DEVICE void store_if(bool valid, void* global, u32 bits) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p st.global.u%3 [%0], %1; }" ::"l"(global), "r"(bits),
               "r"(u32{valid}), "n"(8 * Bytes));
}

TILERY_DEVICE void store_floats_if(bool valid, float* global, float first, float second) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p st.global.v2.f32 [%0], {%1, %2}; }" ::"l"(global), "f"(first),
               "f"(second), "r"(u32{valid}));
}

/// 16 bytes, from shared to global memory.
TILERY_DEVICE void copy_vector_if(bool valid, void* global, const void* shared) {
  u32 words[4];
  load_shared<4>(shared_address(shared), words);
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p st.global.v4.u32 [%0], {%1, %2, %3, %4}; }" ::"l"(global),
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]), "r"(u32{valid}));
}

TILERY_DEVICE void prefetch_to_l2_if(bool valid, const void* global) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p prefetch.global.L2 [%0]; }" ::"l"(global), "r"(u32{valid}));
}

}  // namespace tilery::ptx
