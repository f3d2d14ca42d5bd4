// How all threads of the portable kernel bring rows of Q, K or V into shared memory.
#pragma once

#include "attention/config.h"
#include "numbers/widen.cuh"
#include "ptx/async_copy.cuh"

namespace tilery {

/// Swizzled panels, as Hopper's kernel has them.
template <HeadForm F, int Rows>
struct alignas(panel_row_bytes) RowPanels {
  static constexpr u32 panel_bytes = Rows * panel_row_bytes;

  char panels[F.panels()][panel_bytes];
};

struct RowPlace {
  const char* start;  // Of the thread's first unit.
  int bytes;          // Of the row, from there on. What follows becomes zeros.
  bool valid;         // Otherwise all does.
};

/// Each thread has some units of 16 bytes in a row of each pass. Codes are widened on the way, and divided by
/// 2^`Shift`.
template <AttentionConfig C, HeadForm F, int Rows, int Shift = 0>
class RowLoader {
  static constexpr int unit_bytes = 16;
  static constexpr int read_bytes = F.is_widened() ? unit_bytes / 2 : unit_bytes;  // For one unit.
  static constexpr int row_threads = C.row_threads(Rows);
  static constexpr int row_units = F.stored_bytes() / read_bytes;
  static constexpr int units = ceil_div(row_units, row_threads);

 public:
  using Tile = RowPanels<F, Rows>;
  static constexpr int pass_rows = C.threads() / row_threads;
  static constexpr int passes = Rows / pass_rows;
  static_assert(pass_rows % 8 == 0 && Rows % pass_rows == 0);

  TILERY_DEVICE static int row(int pass) {
    return static_cast<int>(ptx::thread_index() / row_threads) + pass * pass_rows;
  }

  /// Of the row that starts there, and has so many columns.
  TILERY_DEVICE static RowPlace place(const char* row, int columns, bool valid) {
    const int first_byte = static_cast<int>(first_unit()) * read_bytes;
    return {row + first_byte, columns * size_bytes(F.stored) - first_byte, valid};
  }

  /// By cp.async, or else at once.
  template <bool Async>
  TILERY_DEVICE static void copy_row(Tile& tile, int pass, const RowPlace& place) {
#pragma unroll
    for (int i = 0; i < units; ++i) {
      if constexpr (!Async) {
        store(tile, pass, i, read(place, i));
      } else if (has_unit(i)) {
        const u32 to = target(tile, pass, i);
        if constexpr (C.whole_vectors) {
          ptx::copy_async_or_clear(reads(place, i, read_bytes), to, place.start + offset(i));
        } else {
          ptx::copy_async(to, place.start + offset(i),
                          reads(place, i, 1) ? smaller(place.bytes - offset(i), int{read_bytes}) : 0);
        }
      }
    }
  }

  /// The rows wait in registers from here to `put`.
  TILERY_DEVICE void fetch_row(int pass, const RowPlace& place) {
#pragma unroll
    for (int i = 0; i < units; ++i) held_[pass][i] = read(place, i);
  }

  TILERY_DEVICE void put(Tile& tile) const {
#pragma unroll
    for (int i = 0; i < passes * units; ++i) store(tile, i / units, i % units, held_[i / units][i % units]);
  }

 private:
  struct Read {
    u32 words[read_bytes / 4];
  };

  TILERY_DEVICE static u32 first_unit() { return ptx::thread_index() % row_threads; }
  TILERY_DEVICE static constexpr int offset(int i) { return i * row_threads * read_bytes; }
  TILERY_DEVICE static bool has_unit(int i) {
    return (i + 1) * row_threads <= row_units || first_unit() + i * row_threads < row_units;
  }
  /// A head is padded by less than 32 columns.
  TILERY_DEVICE static constexpr bool may_end(int i) {
    return offset(i + 1) > F.stored_bytes() - 32 * size_bytes(F.stored);
  }
  TILERY_DEVICE static bool reads(const RowPlace& place, int i, int bytes) {
    return place.valid & (!may_end(i) || offset(i) + bytes <= place.bytes);
  }

  TILERY_DEVICE static u32 target(Tile& tile, int pass, int i) {
    const u32 first =
        first_unit() / 8 * Tile::panel_bytes + row(0) * panel_row_bytes + (first_unit() ^ row(0)) % 8 * unit_bytes;
    return ptx::shared_address(&tile) + first + pass * pass_rows * panel_row_bytes +
           i * (row_threads / 8) * Tile::panel_bytes;
  }

  TILERY_DEVICE static Read read(const RowPlace& place, int i) {
    Read unit;
    const char* const from = place.start + offset(i);
    ptx::load_or_clear(reads(place, i, read_bytes), from, unit.words);
    const bool is_partial = !C.whole_vectors && place.valid && !reads(place, i, read_bytes);
    TILERY_ROLLED
    for (int byte = is_partial ? place.bytes - offset(i) - 1 : -1; byte >= 0; --byte) {
#pragma unroll
      for (int word = read_bytes / 4 - 1; word > 0; --word)
        unit.words[word] = unit.words[word] << 8 | unit.words[word - 1] >> 24;
      unit.words[0] = unit.words[0] << 8 | static_cast<unsigned char>(from[byte]);
    }
    return unit;
  }

  TILERY_DEVICE static void store(Tile& tile, int pass, int i, const Read& unit) {
    u32 words[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      if constexpr (F.is_widened()) {
        words[j] = widen_pair<F.stored, F.multiplied, Shift>(unit.words[j / 2], j % 2);
      } else {
        words[j] = unit.words[j];
      }
    }
    if (has_unit(i)) ptx::store_vector(target(tile, pass, i), words);
  }

  Read held_[passes][units];
};

}  // namespace tilery
