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
    if (has_c()) prefetch_c(corner);
    if (scales_or_shifts()) stage_bias(corner);
  }

  TILERY_DEVICE void store(Sums& sums, Corner corner) {
    if (scales_or_shifts()) scale_and_shift(sums);
    if (has_c() || p_.activation != Activation::none) add_c_and_activate(sums, corner);
    store_.take(sums, corner);
  }

  /// After the last tile: shared memory must outlive the stores that read it.
  TILERY_DEVICE void drain() {
    store_.send_all();
    staging_.reclaim<0>();
  }

 private:
  // A run is half a patch: 16 rows by as many columns as there are lanes.
  static constexpr int run_values = Sums::patch_values / 2;
  static constexpr int runs = Sums::size / run_values;

  struct alignas(8) Pair {
    float first;
    float second;
  };

  TILERY_DEVICE static int lane() { return static_cast<int>(ptx::lane_index()); }
  [[nodiscard]] TILERY_DEVICE bool has_c() const { return p_.c.data != nullptr; }
  [[nodiscard]] TILERY_DEVICE bool scales_or_shifts() const { return p_.bias != nullptr || p_.alpha != 1.0F; }
  TILERY_DEVICE float* staged_bias() { return reinterpret_cast<float*>(&staging_); }

  /// Zeros, if there is no bias.
  TILERY_DEVICE void stage_bias(Corner corner) {
    u32 bits[Sums::columns / warp_threads];
    const int column = corner.column + lane();
    const int valid = p_.bias != nullptr ? ceil_div(p_.columns - column, warp_threads) : 0;
    load_bits(bits, p_.bias_type, p_.bias + column * p_.bias_stride_bytes, warp_threads * p_.bias_stride_bytes, valid);
    staging_.reclaim<0>();
#pragma unroll
    for (int i = 0; i < Sums::columns / warp_threads; ++i)
      staged_bias()[i * warp_threads + lane()] = to_float(bits[i], p_.bias_type);
    ptx::sync_warp();
  }

  TILERY_DEVICE void scale_and_shift(Sums& sums) {
    const Pair* bias = reinterpret_cast<const Pair*>(staged_bias()) + ptx::lane_index() % 4;
    const float alpha = p_.alpha;
#pragma unroll
    for (int i = 0; i < Sums::size; i += 4) {
      const Pair pair = bias[i % (Sums::columns / 2)];
      float* const values = sums.values + i;
      values[0] = ptx::fma(values[0], alpha, pair.first);
      values[1] = ptx::fma(values[1], alpha, pair.second);
      values[2] = ptx::fma(values[2], alpha, pair.first);
      values[3] = ptx::fma(values[3], alpha, pair.second);
    }
  }

  [[nodiscard]] TILERY_DEVICE const char* c_matrix(Corner corner) const {
    return p_.c.data + batch_.offset(corner.batch, p_.c.batch_stride_bytes);
  }

  /// One request for each row of a run, which is a line of L2 or less.
  TILERY_DEVICE void prefetch_c(Corner corner) const {
    const char* const matrix = c_matrix(corner);
    TILERY_ROLLED
    for (int patch = 0; patch < Sums::patches; ++patch) {
      const int row = corner.row + Sums::first_row(patch) + lane() / 2;
      const int column = corner.column + Sums::first_column(patch) + lane() % 2 * warp_threads;
      if (row < p_.rows && column < p_.columns) {
        ptx::prefetch_to_l2(matrix + row * p_.c.row_stride_bytes + column * p_.c.column_stride_bytes);
      }
    }
  }

  /// Each lane takes a column of the run.
  TILERY_DEVICE void load_c(u32 (&bits)[run_values], const char* matrix, Corner corner, int run) const {
    const int row = corner.row + Sums::first_row(run / 2);
    const int column = corner.column + Sums::first_column(run / 2) + run % 2 * warp_threads + lane();
    load_bits(bits, p_.c.type, matrix + row * p_.c.row_stride_bytes + column * p_.c.column_stride_bytes,
              p_.c.row_stride_bytes, run < runs && column < p_.columns ? p_.rows - row : 0);
  }

  TILERY_DEVICE void stage_c(const u32 (&bits)[run_values]) {
    staging_.reclaim<0>();
#pragma unroll
    for (int row = 0; row < Sums::patch_height; ++row) {
      *reinterpret_cast<float*>(staging_.panels[0].at(row, ptx::lane_index() * 4)) = to_float(bits[row], p_.c.type);
    }
    ptx::sync_warp();
  }

  TILERY_DEVICE void add_staged_c(float (&values)[run_values]) {
    const u32 lane = ptx::lane_index();
#pragma unroll
    for (int i = 0; i < run_values; i += 2) {
      const Pair c =
          *reinterpret_cast<const Pair*>(staging_.panels[0].at(lane / 4 + i % 4 * 4, i / 4 * 32 + lane % 4 * 8));
      values[i] = ptx::fma(c.first, p_.beta, values[i]);
      values[i + 1] = ptx::fma(c.second, p_.beta, values[i + 1]);
    }
  }

  /// C is loaded a run ahead; the pass before the first only loads.
  TILERY_DEVICE void add_c_and_activate(Sums& sums, Corner corner) {
    const char* const matrix = c_matrix(corner);
    u32 c_bits[run_values] = {};
    TILERY_ROLLED
    for (int run = has_c() ? -1 : 0; run < runs; ++run) {
      if (has_c()) {
        stage_c(c_bits);
        load_c(c_bits, matrix, corner, run + 1);
      }
      if (run < 0) continue;
      float values[run_values];
      sums.get(run, values);
      if (has_c()) add_staged_c(values);
      activate(values, p_.activation);
      sums.set(run, values);
    }
  }

  const EpilogueParams& p_;
  const BatchShape& batch_;
  Staging& staging_;
  TileStore<Sums, Output, HeldPanels> store_;
};

}  // namespace tilery
