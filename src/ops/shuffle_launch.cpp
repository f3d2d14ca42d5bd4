#include "ops/shuffle_launch.h"

#include "plan/weight_records.h"

namespace tilery {

ShuffleLaunch shuffle_launch(const MatrixBatch& codes, const std::optional<ScaleAccess>& scales,
                             const MatrixBatch& records, const BatchSizes& batch) {
  const WeightForm form = weight_form(codes.type, scales);
  const auto steps = static_cast<u32>(records.columns / form.record_bytes());
  ShuffleLaunch launch{.params = {.form = form,
                                  .rows = static_cast<int>(codes.rows),
                                  .k = static_cast<int>(codes.columns),
                                  .steps = Divider(steps),
                                  .row_groups = Divider(static_cast<u32>(records.rows))},
                       .shape = {.ctas = steps * static_cast<u32>(records.rows), .threads = ShuffleParams::threads}};
  ShuffleParams& p = launch.params;
  for (int axis = 0; axis < batch.axes; ++axis) {
    if (records.batch_stride_bytes[axis] == 0) continue;
    p.batch.sizes[p.batch.axes++] = Divider(static_cast<u32>(batch.sizes[axis]));
    launch.shape.ctas *= static_cast<u32>(batch.sizes[axis]);  // No GPU holds 2^31 records.
  }
  const auto without_broadcasts = [&](const MatrixBatch& matrix) {
    StridedMatrix result{.data = matrix.data,
                         .row_stride_bytes = matrix.row_stride_bytes,
                         .column_stride_bytes = matrix.column_stride_bytes,
                         .type = matrix.type};
    for (int axis = 0, kept = 0; axis < batch.axes; ++axis) {
      if (records.batch_stride_bytes[axis] != 0) result.batch_stride_bytes[kept++] = matrix.batch_stride_bytes[axis];
    }
    return result;
  };
  p.codes = without_broadcasts(codes);
  p.records = without_broadcasts(records);
  p.records.column_stride_bytes = form.record_bytes();
  p.packs_rows = scales && scales->packs_rows;
  p.in_vectors = !p.packs_rows && row_alignment_bytes(codes) == WeightForm::vector_bytes;
  if (scales && codes.columns > 0) {
    p.scales = without_broadcasts(scales->blocks);
    if (scales->zeros) p.zeros = without_broadcasts(*scales->zeros);
    p.block_rows = Divider(scales->block.rows);
    p.block_k = Divider(scales->block.columns);
    p.interleaved = scales->interleaved;
  }
  return launch;
}

}  // namespace tilery
