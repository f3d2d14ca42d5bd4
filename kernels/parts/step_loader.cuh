#pragma once

#include "parts/copy_loader.cuh"

namespace tilery {

inline constexpr int copy_shares = 3;

/// A `CopyLoader` that is quick about the inside of an aligned matrix, where no copy needs a size or a test of its own.
/// With cp.async, it can issue those a share at a time. Without, they wait in registers from `fetch` to `begin`.
/// Unless it is `Quick`, it takes every step for an edge, and so keeps no registers for the inside.
template <class Tile, int Threads, int ElementBytes, bool Quick>
class StepLoader : CopyLoader<Tile, Threads, ElementBytes> {
 public:
  TILERY_DEVICE void aim(const InputParams& input, const BatchShape& shape, BatchIndex batch, int first) {
    Edges::aim(input, shape, batch, first);
    constexpr int extent = Tile::k_major ? Tile::extent : Tile::panels * Tile::row_elements;
    const bool is_whole = input.vector_bytes == vector_bytes && this->left_ >= extent &&
                          stride_bytes() == input.dense_rows.row_stride_bytes;
    inside_k_ = ptx::uniform(is_whole ? larger(input.k - panel_row_bytes / ElementBytes + 1, 0) : 0);
    first_ = ptx::settled(this->address(0, my_row(), my_byte()));
    offset_bytes_ = ptx::settled(my_row() * panel_row_bytes + (my_byte() ^ my_row() % 8 * vector_bytes));
  }

  /// To save registers, two that load the halves of a tile are inside only where both are.
  TILERY_DEVICE void pair_with(StepLoader& other) {
    inside_k_ = other.inside_k_ = smaller(inside_k_, other.inside_k_);
    other.offset_bytes_ = offset_bytes_;
  }

  TILERY_DEVICE void fetch(int k) {
    if constexpr (!ptx::has_async_copies) {
      if (!is_inside(k) || !has_rows()) {  // Unless every path writes them, they keep their registers for ever.
#pragma unroll
        for (int i = 0; i < vectors * 4; ++i) held_[i / 4][i % 4] = 0;
        return;
      }
#pragma unroll
      for (int i = 0; i < vectors; ++i) ptx::load_vector(source(at_step(k), i), held_[i]);
    }
  }

  /// Does all that `go_on` does not.
  TILERY_DEVICE void begin(Tile& tile, int k) {
    goes_on_ = is_inside(k) && has_rows();
    from_ = at_step(k);
    to_ = ptx::shared_address(&tile);
    if (__builtin_expect(!is_inside(k), 0)) {
      Edges::load(tile, k);
      // Such rows are stored by the threads, so waiting for the copies would not cover them.
      if (ptx::has_async_copies && ElementBytes < 4 && this->input_->vector_bytes < 4) ptx::sync_cta();
      return;
    }
#pragma unroll
    for (int i = 0; i < vectors; ++i) {
      if (!ptx::has_async_copies && goes_on_) ptx::store_vector(target(i), held_[i]);
    }
  }

  TILERY_DEVICE void go_on(int share, bool has_begun) const {
#pragma unroll
    for (int i = ceil_div(share * vectors, copy_shares);
         Quick && ptx::has_async_copies && i < ceil_div((share + 1) * vectors, copy_shares); ++i)
      ptx::copy_async_if(has_begun && goes_on_, target(i), source(from_, i));
  }

 private:
  using Edges = CopyLoader<Tile, Threads, ElementBytes>;

  static constexpr int vector_bytes = 16;
  static constexpr int row_threads = panel_row_bytes / vector_bytes;
  static constexpr int rows_at_once = Threads / row_threads;
  static constexpr int vectors = ceil_div(Tile::panel_rows, rows_at_once) * Tile::panels;

  TILERY_DEVICE static int my_row() { return static_cast<int>(ptx::thread_index() / row_threads); }
  TILERY_DEVICE static int my_byte() { return static_cast<int>(ptx::thread_index() % row_threads * vector_bytes); }
  TILERY_DEVICE static bool has_rows() { return Tile::panel_rows >= rows_at_once || my_row() < Tile::panel_rows; }
  [[nodiscard]] TILERY_DEVICE bool is_inside(int k) const { return Quick && static_cast<u32>(k) < inside_k_; }
  [[nodiscard]] TILERY_DEVICE int stride_bytes() const {
    return static_cast<int>(this->input_->dense_rows.row_stride_bytes);
  }

  [[nodiscard]] TILERY_DEVICE const char* at_step(int k) const {
    return first_ + i64{k} * (Tile::k_major ? ElementBytes : stride_bytes());
  }
  [[nodiscard]] TILERY_DEVICE const char* source(const char* first, int i) const {
    return first + i64{i / Tile::panels * rows_at_once} * stride_bytes() + i % Tile::panels * panel_row_bytes;
  }
  [[nodiscard]] TILERY_DEVICE u32 target(int i) const {
    return to_ + offset_bytes_ +
           (i % Tile::panels * Tile::panel_rows + i / Tile::panels * rows_at_once) * panel_row_bytes;
  }

  const char* first_ = nullptr;  // This thread's, where K is 0.
  u32 offset_bytes_ = 0;         // Of its first vector in a tile.
  u32 inside_k_ = 0;             // Steps that begin below it lie inside.
  const char* from_ = nullptr;   // These three are for the step that has begun.
  u32 to_ = 0;
  bool goes_on_ = false;
  u32 held_[ptx::has_async_copies ? 1 : vectors][4];
};

}  // namespace tilery
