// The second launch of a `separate` reduction: adds up the parts of each tile in order, and runs the epilogue.
#pragma once

#include "gemm/sum_parts_params.h"
#include "parts/double_epilogue.cuh"
#include "ptx/async_copy.cuh"
#include "ptx/grid.cuh"

namespace tilery {

struct SumPartsShared {
  Staging staging;
  Quad parts[1][2][warp_threads];  // The launch provides `parts_at_once`.
};

/// The parts pass through shared memory only so that all of them can be in flight at once.
template <class Piece>
TILERY_DEVICE Piece sum_piece(const SumPartsParams& p, SumPartsShared& shared, const BlockParts& parts, u32 piece) {
  using Vector = typename Piece::Vector;
  constexpr int half = Piece::size / 2;
  const u32 lane = ptx::lane_index();
  const u32 block_pieces = p.schedule.cluster().tiles() * p.strips_per_tile.divisor() * p.pieces_per_strip.divisor();
  auto* const buffer = shared.parts;
  Piece sums;
  for (auto& value : sums.values) value = Piece::nothing;
  TILERY_ROLLED
  for (u32 first = 0; first < parts.count; first += p.parts_at_once) {
    const u32 count = smaller(parts.count - first, p.parts_at_once);
    for (u32 i = 0; i < count; ++i) {
      const Quad* const from = p.slots + (parts.slot(first + i) * block_pieces + piece) * p.piece_quads + lane;
      for (int j = 0; j < 2; ++j) ptx::copy_async(&buffer[i][j][lane], from + j * warp_threads, sizeof(Quad));
    }
    ptx::wait_for_async_copies();
#if TILERY_TARGET < 75 || __CUDA_ARCH__ >= 1200  // Unrolled, its integers spill.
#pragma unroll 1
#endif
    for (u32 i = 0; i < count; ++i) {
      const auto* const part = reinterpret_cast<const Vector*>(buffer[i]) + lane;
      const Vector halves[] = {part[0], part[warp_threads]};
#pragma unroll
      for (int j = 0; j < Piece::size; ++j)
        sums.values[j] = Piece::plus(sums.values[j], halves[j / half].values[j % half]);
    }
  }
  return sums;
}

template <DType Output, Activation Act, bool Complex = false>
TILERY_DEVICE void sum_parts(const SumPartsParams& p) {
  using Piece = SumsFor<1, SumPartsParams::piece_columns(Output), Output>;
  static_assert(sizeof(Staging) == SumPartsParams::staging_bytes_per_warp);
  const u32 warp = ptx::warp_index();
  auto& shared = *reinterpret_cast<SumPartsShared*>(&ptx::dynamic_shared<char>() + warp * p.shared_bytes_per_warp());
  EpilogueFor<Piece, Output, Act, EpilogueForm{.complex = Complex}> epilogue{p.epilogue, p.batch, shared.staging};
  const ClusterLayout& cluster = p.schedule.cluster();
  const u32 tile_rows = p.strips_per_tile.divisor() * p.piece_side / p.groups_across;
  const u32 group_columns = p.pieces_per_strip.divisor() * Piece::columns;

  if (Output != fp64 && p.epilogue.d_lines != Lines::none && ptx::elect_one())
    ptx::prefetch_tensor_map(p.epilogue.d_tma.map);
  ptx::allow_next_grid();
  ptx::wait_for_earlier_grids();
  for (u32 piece = ptx::cta_index() * p.warps + warp; piece < p.pieces; piece += ptx::cluster_count() * p.warps) {
    const auto [strips, in_strip] = p.pieces_per_strip.divide(piece);
    const auto [tiles, strip] = p.strips_per_tile.divide(strips);
    const u32 block = tiles >> (cluster.log2_m + cluster.log2_n);
    const BlockParts parts = p.schedule.parts_of_cut_block(block);
    const Tile tile = p.schedule.tile_of_cut_block(block, cluster.place(tiles));
    // Strips lie in the order of the warps that made them.
    const u32 maker = strip / p.strips_per_warp;
    const u32 across = p.groups_across > 1 ? maker / warpgroup_warps : 0;
    const u32 row =
        ((maker / warpgroup_warps - across) * p.strips_per_warp + strip % p.strips_per_warp) * Piece::strip_distance +
        maker % warpgroup_warps * Piece::strip_rows;
    const Corner corner{
        .batch = tile.batch,
        .row = static_cast<int>(tile.m * tile_rows + row),
        .column = static_cast<int>((tile.n * p.groups_across + across) * group_columns + in_strip * Piece::columns)};
    epilogue.begin(p.epilogue, corner);
    if (parts.count == 1 || !epilogue.inside()) continue;
    const u32 in_block = (cluster.place(tiles) * p.strips_per_tile.divisor() + strip) * p.pieces_per_strip.divisor();
    auto sums = sum_piece<Piece>(p, shared, parts, in_block + in_strip);
    if (p.crossed) sums.cross();
    epilogue.store(sums, true);
  }
  epilogue.drain();
}

}  // namespace tilery
