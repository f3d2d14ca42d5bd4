// How a tcgen05 GEMM divides shared and tensor memory.
#pragma once

#include "gemm/block_scale_layout.h"

namespace tilery {

/// How the sums of one tile and the next lie in tensor memory.
enum class SumSets : unsigned char {
  one,          // The next tile begins when this one has been read.
  overlapping,  // Two that share a few columns. Those are read first, and the next tile then begins.
  two,
};

/// How an input reaches shared memory. All but TMA's tiles can signal only the CTA that loads them.
enum class Supply : unsigned char { tma, copies, gather, records };

struct Sm100Layout : BlockScaleLayout {
  static constexpr int lanes = 128;  // Of tensor memory, and so the rows of a CTA's share of an MMA.
  static constexpr int barrier_bytes = 768;
  static constexpr int epilogue_warps = 2 * warpgroup_warps;
  static constexpr int scale_tile_columns = 4;
  static constexpr int stage_metadata_columns = SparseForm::lane_bytes / 4;
  static constexpr int least_slots = 2;
  static constexpr int widest_in_registers = 128;  // A tile that is promoted or decoded has no more columns.

  [[nodiscard]] TILERY_HOST_DEVICE constexpr bool is_rubin() const { return c.blackwell.target == ptx::rubin; }
  /// One below the other. They share their B.
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int mmas_down() const { return c.tile_m / lanes; }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int mma_k() const {
    if (c.packs_nibbles() && !c.sparse) return is_rubin() ? 128 : stages_at_once() > 1 ? 96 : 64;
    return c.decodes() || c.has_planes() ? 16 : c.tile_k() / (c.sparse ? 2 : 4);
  }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr ptx::MmaForm mma() const {
    return {.a = c.has_planes() ? bf16 : c.input,
            .b = c.has_planes() ? bf16 : c.b_input,
            .m = lanes * c.blackwell.ctas,
            .n = c.tile_n,
            .k = mma_k(),
            .ctas = c.blackwell.ctas,
            .a_k_major = c.a_k_major,
            .b_k_major = c.b_k_major,
            .scale_block = c.blackwell.scale_block,
            .scale = c.blackwell.scale,
            .sparse = c.sparse};
  }

  [[nodiscard]] TILERY_HOST_DEVICE constexpr Supply supply(bool is_a) const {
    if (is_a && c.has_records()) return Supply::records;
    if (c.gathers && is_a == (c.token_input() == 0)) return Supply::gather;
    return c.by_tma(is_a) ? Supply::tma : Supply::copies;
  }
  /// Of the warps that load and multiply. The epilogue gets the rest, so beside a wide tile they have the least that
  /// each target's compiler does not spill.
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int other_registers() const {
    if (c.decodes()) return c.tile_n < widest_in_registers ? 56 : 48;
    if (c.tile_n <= 192) return c.promotes ? 56 : 64;
    if (c.blackwell.target == ptx::blackwell_ultra) return c.sparse ? 64 : 56;
    return c.blackwell.target == ptx::rubin && c.complex ? 56 : 48;
  }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int epilogue_registers() const {
    return 2 * c.registers() - other_registers();
  }

  [[nodiscard]] TILERY_HOST_DEVICE constexpr int set_columns() const { return mmas_down() * c.tile_n; }
  /// Each stage has its own, so that no barrier need guard them.
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int metadata_columns() const {
    return c.sparse ? max_stages * stage_metadata_columns : 0;
  }
  /// Beside the sums there is a ring of slots: for block scales, or for a step of A that has been decoded.
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int slot_columns() const {
    return c.decodes() ? c.tile_k() / 2 : stages_at_once() * scale_tiles() * scale_tile_columns;
  }
  /// What two sets lack, beside those.
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int shared_columns() const {
    const int needed = 2 * set_columns() + metadata_columns() + least_slots * slot_columns();
    return round_up(larger(needed - ptx::tensor_columns(c.blackwell.target), 0), 32);
  }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr SumSets sets() const {
    return shared_columns() == 0 ? SumSets::two : mmas_down() == 1 ? SumSets::overlapping : SumSets::one;
  }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int second_set_column() const {
    return sets() == SumSets::one ? 0 : set_columns() - shared_columns();
  }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int metadata_column() const { return second_set_column() + set_columns(); }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int slot_column(int slot) const {
    return metadata_column() + metadata_columns() + slot * slot_columns();
  }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int slots() const {
    if (slot_columns() == 0) return 0;
    return smaller((ptx::tensor_columns(c.blackwell.target) - slot_column(0)) / slot_columns(),
                   stages_at_once() > 1 ? int{least_slots} : 4);
  }
  /// How many stages of scales tensor memory has room for.
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int held_scale_stages() const {
    return has_block_scales() ? slots() * stages_at_once() : 0;
  }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int allocated_columns() const {
    int columns = 32;
    while (columns < slot_column(slots())) columns *= 2;
    return smaller(columns, ptx::tensor_columns(c.blackwell.target));
  }

  /// Whether the target has the MMA, and tensor memory and the registers have room.
  [[nodiscard]] TILERY_HOST_DEVICE constexpr bool exists() const {
    if (other_registers() > 48 && c.tile_n > 192 && is_fp8(c.output) && c.result_scale == fp32) return false;
    if ((c.promotes || c.has_records()) && mmas_down() > 1) return false;
    if ((c.promotes || c.decodes()) && c.tile_n > widest_in_registers) return false;
    return mma().is_legal(c.blackwell.target) && set_columns() <= ptx::tensor_columns(c.blackwell.target) &&
           (slot_columns() == 0 || slots() >= least_slots);
  }

  [[nodiscard]] TILERY_HOST_DEVICE constexpr int shared_bytes(int stages, int scale_stages) const {
    return round_up(barrier_bytes + c.scale_slots() * c.slot_bytes(), swizzle_atom_bytes) + c.staging_bytes() +
           stages * c.stage_bytes() + scale_stages * scale_stage_bytes();
  }
};

}  // namespace tilery
