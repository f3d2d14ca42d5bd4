// The attention kernels as the host and the device both see them: what is compiled in, and what that takes.
#pragma once

#include "parts/attention_params.h"

namespace tilery {

/// How K and V come from pages.
enum class Paging : unsigned char {
  none,
  rows,   // By cp.async.
  boxes,  // By TMA, in boxes of `page_box_rows` that lie within a page. That is faster.
};

inline constexpr int page_box_rows = 16;

/// How the rows of one stage lie in shared memory. If they are widened there, each panel as it was loaded becomes two.
struct HeadForm {
  int columns;
  DType stored;
  DType multiplied;
  int margin_rows = 0;  // Before and after each panel, for boxes that reach past the block.

  [[nodiscard]] TILERY_HOST_DEVICE constexpr bool is_widened() const { return stored != multiplied; }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int stored_bytes() const { return columns * size_bytes(stored); }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int loaded_panels() const {
    return ceil_div(stored_bytes(), panel_row_bytes);
  }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int panels() const {
    return ceil_div(columns * size_bytes(multiplied), panel_row_bytes);
  }

  /// TMA fills in zeros more slowly than it loads.
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int box_bytes() const {
    return stored_bytes() <= panel_row_bytes / 2 ? panel_row_bytes / 2 : panel_row_bytes;
  }
};

struct AttentionConfig {
  static constexpr int warpgroup_rows = 64;
  static constexpr int strip_rows = 16;
  static constexpr int mma_k = 16;  // Of 16-bit values.
  static constexpr int most_tile_v = 256;
  static constexpr int barrier_bytes = 1024;
  static constexpr int dealing_bytes = 1408;

  DType input;  // Of Q.
  int dim;      // Of Q and K: a multiple of 32 bytes of Q. The next two are multiples of 16.
  int tile_v;   // The columns of V and of the result that a group has.
  int tile_keys;
  int groups;  // That multiply: warpgroups or, in the portable kernel, warps.
  int q_stages;
  int k_stages;
  int v_stages;      // None, if it is latent.
  int k_pieces = 1;  // The stages over which a block of K is spread, along its head.
  bool half_sums = false;
  bool whole_vectors = true;  // Rows of the result are dense, and start and end at multiples of 16 bytes.
                              // In the portable kernel, those of the inputs also end there.
  ScoreRules rules{};
  DType cache = input;  // Of K and V.
  DType output = input;
  bool serves = false;  // Tiles may pack heads and be cut, and lengths may be those of a cache. The rest need this.
  Paging paging = Paging::none;
  bool latent = false;  // V is the first columns of K, and is read from its stages.
  int v_groups = 1;     // The groups that have the same rows, and other columns of a latent V.
  int target = 90;      // Whose instructions it keeps to. Any but Hopper's makes it the portable kernel.
  int group_rows = warpgroup_rows;
  int resident_ctas = 1;     // On each SM.
  bool holds_block = false;  // Without cp.async, the next waits in registers. Otherwise it is loaded when it is needed.

  bool operator==(const AttentionConfig&) const = default;

  [[nodiscard]] TILERY_HOST_DEVICE constexpr bool portable() const { return target != 90; }
  /// Of each warp.
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int strips() const { return portable() ? group_rows / strip_rows : 1; }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr bool has_codes() const { return size_bytes(cache) == 1; }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr bool has_pages() const { return paging != Paging::none; }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr bool gathers() const { return paging == Paging::rows; }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int margin_rows() const {
    return paging == Paging::boxes ? page_box_rows : 0;
  }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int row_groups() const { return groups / v_groups; }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int tile_q() const { return row_groups() * group_rows; }

  [[nodiscard]] TILERY_HOST_DEVICE constexpr HeadForm q_form() const { return {dim, input, input}; }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr HeadForm k_form() const {
    return {k_pieces == 1 ? dim : panel_row_bytes / size_bytes(input), cache, size_bytes(input) == 1 ? cache : input,
            margin_rows()};
  }
  /// Tensor cores take an 8-bit V only if it is transposed, and would then keep only 13 bits of the sums.
  [[nodiscard]] TILERY_HOST_DEVICE constexpr HeadForm v_form() const {
    return {tile_v, cache, has_codes() && !latent ? fp16 : input, margin_rows()};
  }

  /// A weight may reach 2 to this power. It must fit its type, and leave room in the sums.
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int weight_bits() const {
    return v_form().multiplied == bf16 ? 32 : half_sums ? 4 : 15;
  }
  /// Some of those bits lift all weights, so that small ones stay above fp16's subnormal numbers.
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int bias_bits() const { return has_codes() && !half_sums ? 7 : 0; }
  /// Codes are divided by 2 to this power, which brings them below 1, so that fp16 sums cannot overflow.
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int value_shift() const {
    return !half_sums || !has_codes() ? 0 : cache == DType::int8 ? 7 : 9;
  }

  /// At the tensor cores. Three or more warpgroups with 8-bit scores leave them idle often enough without.
  [[nodiscard]] TILERY_HOST_DEVICE constexpr bool takes_turns() const {
    return k_pieces == 1 && (groups == 2 || size_bytes(input) > 1);
  }

  /// A latent cache needs the room more.
  [[nodiscard]] TILERY_HOST_DEVICE constexpr bool stages_result() const { return !latent; }

  [[nodiscard]] TILERY_HOST_DEVICE constexpr int shared_bytes() const {
    // The portable kernel's result takes the place of its queries.
    const int rows = (q_stages * q_form().panels() + (stages_result() && !portable() ? 1 : 0)) * tile_q() +
                     (k_stages * k_form().panels() + v_stages * v_form().panels()) * (tile_keys + 2 * margin_rows());
    return rows * panel_row_bytes + (portable() ? dealing_bytes : barrier_bytes);
  }

  /// Whether the portable kernel's K and V come by cp.async. Otherwise they pass through registers.
  [[nodiscard]] TILERY_HOST_DEVICE constexpr bool copies_blocks() const { return target >= 80 && !has_codes(); }
  /// That share the loading of a row there, each with units of 16 bytes.
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int row_threads(int rows) const { return larger(8, threads() / rows); }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int held_registers() const {
    const int lanes = row_threads(tile_keys);
    const auto of_row = [&](const HeadForm& f) { return ceil_div(8 * f.panels(), lanes) * (f.is_widened() ? 2 : 4); };
    return holds_block ? tile_keys * lanes / threads() * (of_row(k_form()) + (latent ? 0 : of_row(v_form()))) : 0;
  }

  /// The warps that widen codes are a warpgroup, if there are registers for one. Otherwise they are half of the first.
  [[nodiscard]] TILERY_HOST_DEVICE constexpr bool has_widening_group() const { return has_codes() && groups <= 2; }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int widening_warps() const {
    return has_widening_group() ? warpgroup_warps : has_codes() ? 2 : 0;
  }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int helper_groups() const { return has_widening_group() ? 2 : 1; }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int all_groups() const { return helper_groups() + groups; }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int threads() const {
    return portable() ? groups * warp_threads : all_groups() * warpgroup_threads;
  }

  /// With two warpgroups, each may have all that a thread can.
  [[nodiscard]] TILERY_HOST_DEVICE constexpr bool moves_registers() const { return !portable() && all_groups() > 2; }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int registers() const { return 512 / all_groups() / 8 * 8; }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int widener_registers() const { return groups == 1 ? 96 : 40; }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int loader_registers() const {
    return groups == 1 ? 96 : serves ? 56 : all_groups() == 3 ? 40 : 32;
  }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int consumer_registers() const {
    if (portable()) return smaller((64 << 10) / (resident_ctas * threads()) / 8 * 8, 255);
    const int others = loader_registers() + (has_widening_group() ? widener_registers() : 0);
    return smaller((registers() * all_groups() - others) / groups / 8 * 8, 248);
  }
};

}  // namespace tilery
