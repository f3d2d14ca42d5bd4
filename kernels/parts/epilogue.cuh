#pragma once

#include "numbers/load.cuh"
#include "parts/activation.cuh"
#include "parts/tile_store.cuh"

namespace tilery {

/// Turns a warp's sums into d = activation(alpha * sums + bias + beta * c), in fp32, and stores it.
/// Bias and C may have any type and strides: lanes read them side by side, and trade them through the staging memory.
template <class Sums, DType Output, int HeldPanels>
class Epilogue {
 public:
  TILERY_DEVICE Epilogue(const EpilogueParams& params, const BatchShape& batch, Staging& staging)
      : p_(params), batch_(batch), staging_(staging), store_(params, batch, staging) {}

  /// Once for each K step, while its MMAs run.
  TILERY_DEVICE void work_ahead() { store_.send_one(); }

  /// While the tile's last MMAs run.
  TILERY_DEVICE void prepare(Corner corner) {
    store_.send_all();
    if (p_.c.data != nullptr) prefetch_c(corner);
    if (p_.bias != nullptr) stage_bias(corner);
  }

  TILERY_DEVICE void store(Sums& sums, Corner corner) {
    if (p_.bias != nullptr) {
      scale_and_add_bias(sums);
    } else if (p_.alpha != 1.0F) {
#pragma unroll
      for (float& value : sums.values) value *= p_.alpha;
    }
    if (p_.c.data != nullptr || p_.activation != Activation::none) {
      TILERY_ROLLED
      for (int patch = 0; patch < Sums::patches; ++patch) finish_patch(sums, patch, corner);
    }
    store_.take(sums, corner);
  }

  /// After the last tile: shared memory must outlive the stores that read it.
  TILERY_DEVICE void drain() {
    store_.send_all();
    staging_.reclaim<0>();
  }

 private:
  struct alignas(8) Pair { float first, second; };

  TILERY_DEVICE static int lane() { return static_cast<int>(ptx::lane_index()); }
  TILERY_DEVICE float* staged_bias() { return reinterpret_cast<float*>(&staging_); }

  TILERY_DEVICE void stage_bias(Corner corner) {
    float bias[Sums::columns / warp_threads];
    const int column = corner.column + lane();
    load_as_floats(bias, p_.bias_type, p_.bias + column * p_.bias_stride_bytes, warp_threads * p_.bias_stride_bytes,
                   ceil_div(p_.columns - column, warp_threads));
    staging_.reclaim<0>();
#pragma unroll
    for (int i = 0; i < Sums::columns / warp_threads; ++i) staged_bias()[i * warp_threads + lane()] = bias[i];
    ptx::sync_warp();
  }

  TILERY_DEVICE void scale_and_add_bias(Sums& sums) {
    const Pair* bias = reinterpret_cast<const Pair*>(staged_bias()) + ptx::lane_index() % 4;
#pragma unroll
    for (int i = 0; i < Sums::size; i += 2) {
      const Pair pair = bias[i / 4 * 4 % (Sums::columns / 2)];
      sums.values[i] = ptx::fma(sums.values[i], p_.alpha, pair.first);
      sums.values[i + 1] = ptx::fma(sums.values[i + 1], p_.alpha, pair.second);
    }
  }

  [[nodiscard]] TILERY_DEVICE const char* c_at(u32 batch, int row, int column) const {
    return p_.c.data + batch_.offset(batch, p_.c.batch_stride_bytes) + row * p_.c.row_stride_bytes +
           column * p_.c.column_stride_bytes;
  }

  /// One request for each half row of a patch, which is a line of L2 or less.
  TILERY_DEVICE void prefetch_c(Corner corner) const {
    TILERY_ROLLED
    for (int patch = 0; patch < Sums::patches; ++patch) {
      const int row = corner.row + Sums::first_row(patch) + lane() / 2;
      const int column = corner.column + Sums::first_column(patch) + lane() % 2 * Sums::patch_width / 2;
      if (row < p_.rows && column < p_.columns) ptx::prefetch_to_l2(c_at(corner.batch, row, column));
    }
  }

  /// Leaves the left and right halves of a patch of C in the two staging panels, as fp32.
  TILERY_DEVICE void stage_c(u32 batch, int row, int first_column) {
    float halves[2][Sums::patch_height];
    const int column = first_column + lane();
    const char* const left = c_at(batch, row, column);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int valid_rows = column + half * warp_threads < p_.columns ? p_.rows - row : 0;
      load_as_floats(halves[half], p_.c.type, left + half * warp_threads * p_.c.column_stride_bytes, p_.c.row_stride_bytes, valid_rows);
    }
    staging_.reclaim<0>();
#pragma unroll
    for (int i = 0; i < 2 * Sums::patch_height; ++i) {
      *reinterpret_cast<float*>(staging_.panels[i % 2].at(i / 2, ptx::lane_index() * 4)) = halves[i % 2][i / 2];
    }
    ptx::sync_warp();
  }

  TILERY_DEVICE void add_staged_c(float (&values)[Sums::patch_values]) {
    const u32 lane = ptx::lane_index();
#pragma unroll
    for (int i = 0; i < Sums::patch_values; i += 2) {
      OutputPanel& half = staging_.panels[i / 16];
      const Pair c = *reinterpret_cast<const Pair*>(half.at(lane / 4 + i % 4 * 4, i % 16 / 4 * 32 + lane % 4 * 8));
      values[i] = ptx::fma(c.first, p_.beta, values[i]);
      values[i + 1] = ptx::fma(c.second, p_.beta, values[i + 1]);
    }
  }

  TILERY_DEVICE void finish_patch(Sums& sums, int patch, Corner corner) {
    const bool has_c = p_.c.data != nullptr;
    if (has_c) stage_c(corner.batch, corner.row + Sums::first_row(patch), corner.column + Sums::first_column(patch));
    float values[Sums::patch_values];
    sums.with_patch(patch, [&](const float* from) { copy(values, from); });
    if (has_c) add_staged_c(values);
    activate(values, p_.activation);
    sums.with_patch(patch, [&](float* to) { copy(to, values); });
  }

  TILERY_DEVICE static void copy(float* to, const float* from) {
#pragma unroll
    for (int i = 0; i < Sums::patch_values; ++i) to[i] = from[i];
  }

  const EpilogueParams& p_;
  const BatchShape& batch_;
  Staging& staging_;
  TileStore<Sums, Output, HeldPanels> store_;
};

}  // namespace tilery
