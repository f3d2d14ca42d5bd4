// Scales from one layout to another. A CTA copies the scales of one interleaved tile.
#pragma once

#include "convert/team.cuh"
#include "ptx/grid.cuh"
#include "ptx/memory.cuh"

namespace tilery {

TILERY_DEVICE void convert_scales(const ConvertParams& p) {
  constexpr u32 count = interleaved::tile_columns;  // For each thread.
  const Team team(p, /*shares_patches=*/false);
  const int bytes = size_bytes(p.recipe.type);
  const auto place = [&](u32 i) {
    const u32 element = i * interleaved::tile_rows + team.member;
    return Place{team.first.matrix, team.first.row + element / count, team.first.column + element % count};
  };
  const auto exists = [&](Place at) { return at.row < p.rows && at.column < p.columns; };
  ptx::wait_for_earlier_grids();
  ptx::allow_next_grid();

  u32 bits[count];
#pragma unroll
  for (u32 i = 0; i < count; ++i) {
    const char* const from = address_in(p.scales, p.batch, place(i), p.scales_are_interleaved, bytes);
    bits[i] = ptx::load_or(0, exists(place(i)) ? bytes : 0, from);
  }
#pragma unroll
  for (u32 i = 0; i < count; ++i) {
    char* const to = address_in(p.values, p.batch, place(i), p.values_are_interleaved, bytes);
    const int stored_bytes = exists(place(i)) || p.values_are_interleaved ? bytes : 0;
    ptx::store_if<1>(stored_bytes == 1, to, bits[i]);
    ptx::store_if<2>(stored_bytes == 2, to, bits[i]);
    ptx::store_if<4>(stored_bytes == 4, to, bits[i]);
  }
}

}  // namespace tilery
