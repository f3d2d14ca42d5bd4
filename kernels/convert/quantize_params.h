// What the kernels that measure, quantize and dequantize have in common.
#pragma once

#include "numbers/scale.h"
#include "schedule/batch.h"

namespace tilery {

enum class Conversion : unsigned char {
  measure,          // Writes the scales of blocks of any size.
  quantize,         // Reads the scales.
  quantize_strips,  // Writes them too. A block is part of one row, and has one run in each thread of a team.
  quantize_blocks,  // Likewise, but all the runs of a team make up one block.
  dequantize,
  dequantize_mapped,  // The scales may be interleaved, and with runs of one element there may be a group index.
  convert_scales,     // From one layout to another. It is one kernel for all types.
};

/// A thread holds a few runs. A run is elements that follow each other in a row, and lie in one block.
struct ConvertConfig {
  static constexpr int thread_runs = 4;
  static constexpr int usual_threads = 256;
  static constexpr int vector_bytes = 16;

  Conversion conversion;
  DType values;
  DType element;  // uint8 where it plays no part.
  DType scale;    // Likewise: only a kernel that writes both scales and codes has it compiled in.
  bool wide;      // Runs are dense and aligned vectors, and not single elements.

  [[nodiscard]] TILERY_HOST_DEVICE constexpr int run_columns() const {
    const bool writes_values = conversion == Conversion::dequantize || conversion == Conversion::dequantize_mapped;
    return !wide ? 1 : writes_values ? vector_bytes / size_bytes(values) : 16;
  }
  [[nodiscard]] TILERY_HOST_DEVICE constexpr int codes_per_byte() const { return 8 / numbers::width_bits(element); }
  /// As a launch bound it leaves a thread 128 or 80 registers. With fewer some kernels spill; with more, fewer threads
  /// would have loads in flight.
  [[nodiscard]] TILERY_HOST_DEVICE constexpr u32 most_threads() const { return values == fp32 ? 512 : 768; }
  bool operator==(const ConvertConfig&) const = default;
};

struct StridedMatrices {
  char* data;  // Null if they are absent.
  i64 row_stride_bytes;
  i64 column_stride_bytes;
  i64 batch_stride_bytes[max_batch_axes];
};

struct ConvertParams {
  BatchShape batch;
  u32 rows;
  u32 columns;
  StridedMatrices values;
  StridedMatrices codes;  // Its columns are bytes.
  StridedMatrices scales;
  StridedMatrices zeros;
  const float* global_scale;
  Divider block_rows;
  Divider block_columns;
  numbers::ScaleRecipe recipe;

  // Each matrix is cut into patches, one for each team. A team is a whole CTA, or a power of two within a warp.
  u64 teams;
  u32 cta_teams;
  Divider team_threads;
  Divider runs_across;  // Side by side in a patch. A team's threads fill one row of them, and then the next.
  Divider patches_across;
  Divider patches_down;
  u32 patch_rows;
  u32 patch_columns;
  u32 row_step;  // From one run of a thread to its next.
  u32 column_step;

  // To measure, a patch is a block. Its runs may go on through all the matrices, and be shared by several teams.
  u64 block_runs;
  Divider shares;
  u32* counters;  // For each shared block: the bits of its amax so far, and how many teams have finished.

  StridedMatrices group_index;  // One row.
  u32 last_block_across;
  bool scales_are_interleaved;  // Their strides then lead from tile to tile.
  bool values_are_interleaved;  // To convert scales, the values are the new scales, and a patch is a tile.
};

}  // namespace tilery
