// The Hopper GEMM as the host and the device both see it: what is compiled in, what is passed, and the shared memory.
#pragma once

#include "parts/operands.h"
#include "tilery/scheduler.h"

namespace tilery {

/// How the warpgroups that multiply divide the work.
enum class Consumers : unsigned char {
  single,       // One warpgroup.
  cooperative,  // Two, each with half the rows of every tile.
  pingpong,     // Two that take whole tiles in turn: one multiplies while the other runs its epilogue.
};

struct Sm90Config {
  static constexpr int tile_k = 64;
  static constexpr int cut_multiple_steps = 1;  // No input has blocks along K that are longer than a step.
  static constexpr int input_bytes = 2;
  static constexpr int mma_m = 64;
  static constexpr int max_stages = 16;
  static constexpr int loader_registers = 40;  // With two consumers; one has enough without trading.
  static constexpr int consumer_registers = 232;
  static constexpr int warp_rows = mma_m / warpgroup_warps;
  static constexpr int staging_bytes_per_warp = 2 * warp_rows * panel_row_bytes;

  Consumers consumers;
  int tile_m;
  int tile_n;
  DType input;
  DType output;
  bool a_k_major;
  bool b_k_major;
  Activation activation;
  Loader loader = Loader::tma;

  [[nodiscard]] TILERY_HOST_DEVICE constexpr int consumer_groups() const {
    return consumers == Consumers::single ? 1 : 2;
  }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int groups_per_tile() const {
    return consumers == Consumers::cooperative ? 2 : 1;
  }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int rows_per_group() const { return tile_m / groups_per_tile(); }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int accumulators() const {
    return rows_per_group() * tile_n / warpgroup_threads;
  }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int threads() const { return (1 + consumer_groups()) * warpgroup_threads; }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int warps_per_tile() const { return groups_per_tile() * warpgroup_warps; }
  /// Unless B is K-major, it comes in panels of 64 columns.
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int stage_bytes() const {
    return (tile_m + (b_k_major ? tile_n : round_up(tile_n, panel_row_bytes / input_bytes))) * tile_k * input_bytes;
  }

  /// For the sums that a CTA receives from the other layers of its cluster.
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int inbox_bytes(int layers) const {
    return ceil_div(warps_per_tile(), layers) * (layers - 1) * accumulators() * warp_threads * 4;
  }

  /// The barriers take one swizzle atom, since what follows them is aligned to one.
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int shared_bytes(int stages) const {
    return swizzle_atom_bytes + consumer_groups() * warpgroup_warps * staging_bytes_per_warp + stages * stage_bytes();
  }

  bool operator==(const Sm90Config&) const = default;
};

/// The cluster's shape, the number of stages, the schedule and the reduction are run-time values: they cost nothing in
/// the loop, and every combination would otherwise be a kernel to compile.
struct Sm90Params {
  InputParams inputs[2];  // A and B.
  EpilogueParams epilogue;
  TileSchedule schedule;
  ReductionParams reduction;
  u32 stages;
  int lead_steps;            // By which one warpgroup finishes the last tile before the other. Fewer than the stages.
  int next_grid_lead_steps;  // Before its last load, a CTA lets the next grid start.
  BatchShape batch;
};

}  // namespace tilery
