#include "reference/quantize.h"

#include <algorithm>
#include <cstring>

#include "core/parallel.h"
#include "reference/block_scales.h"
#include "reference/matrix.h"

namespace tilery::reference {
namespace {

using Index = std::int64_t;

/// In the multiply-adds by which `parallel_for` counts.
double work_of(const TensorView& view) {
  double work = 16;
  for (const Index size : view.shape) work *= static_cast<double>(size);
  return work;
}

void write_code(DType type, std::byte* address, u32 code) { std::memcpy(address, &code, size_bytes(type)); }

std::optional<float> global_scale_of(const Scaling& scaling) {
  if (!scaling.global_scale) return std::nullopt;
  return read_unaligned<float>(static_cast<const std::byte*>(scaling.global_scale->data));
}

float amax_of_block(const TensorView& values, Index batch, BlockShape block, Index down, Index across) {
  const Matrix matrix = matrix_at(values, batch);
  const Index row_end = std::min(values.shape[-2], (down + 1) * block.rows);
  const Index column_end = std::min(values.shape[-1], (across + 1) * block.columns);
  float amax = 0;
  for (Index row = down * block.rows; row < row_end; ++row) {
    for (Index column = across * block.columns; column < column_end; ++column)
      amax = numbers::max(amax, std::abs(static_cast<float>(matrix.at(row, column))));
  }
  return amax;
}

float amax_of_all(const TensorView& values) {
  float amax = 0;
  for (Index batch = 0; batch < batch_count(values.shape); ++batch)
    amax = numbers::max(amax, amax_of_block(values, batch, {}, 0, 0));
  return amax;
}

void write_scales(const QuantizeOperands& operands, const numbers::ScaleRecipe& recipe) {
  const TensorView& scales = operands.scaling.scales;
  const std::optional<float> global_scale = global_scale_of(operands.scaling);
  const auto write = [&](std::byte* address, float amax) {
    write_code(recipe.type, address, global_scale ? recipe.code(amax, *global_scale) : recipe.code(amax));
  };
  if (operands.one_scale) return write(static_cast<std::byte*>(scales.data), amax_of_all(operands.values));
  const Index rows = scales.shape[-2];
  const Index columns = scales.shape[-1];
  parallel_for(batch_count(scales.shape) * rows * columns, work_of(operands.values), [&](Index block) {
    const Index batch = block / columns / rows;
    const Index down = block / columns % rows;
    const Index across = block % columns;
    write(matrix_at(scales, batch).address(down, across),
          amax_of_block(operands.values, batch, operands.scaling.block, down, across));
  });
}

struct Element {
  std::byte* value;
  std::byte* code;
  int shift;  // Of the code within its byte.
  float zero;
  float scale;
  float global_scale;
};

/// Goes through each row from left to right.
template <class Visit>
void for_each_element(const QuantizeOperands& operands, const Visit& visit) {
  if (operands.values.empty()) return;
  const Scaling& scaling = operands.scaling;
  const float global_scale = global_scale_of(scaling).value_or(1);
  const int packing = scaling.packed_axis != 0 ? 1 : 0;
  const Index rows = operands.values.shape[-2];
  const Index columns = operands.values.shape[-1];
  const Index run = scaling.group_index ? 1 : scaling.block.columns;  // Neighbours that are sure to share a block.
  parallel_for(batch_count(operands.values.shape) * rows, work_of(operands.values), [&](Index task) {
    const Index batch = task / rows;
    const Index row = task % rows;
    const Matrix values = matrix_at(operands.values, batch);
    const Matrix codes = matrix_at(operands.codes, batch);
    const BlockScales blocks(scaling, batch);
    for (Index first = 0; first < columns; first += run) {
      const auto scale = static_cast<float>(blocks.scale(row, first));
      const auto zero = static_cast<float>(blocks.zero(row, first));
      for (Index column = first; column < std::min(columns, first + run); ++column) {
        visit(Element{.value = values.address(row, column),
                      .code = codes.address(row, column >> packing),
                      .shift = static_cast<int>(column & packing) * 4,
                      .zero = zero,
                      .scale = scale,
                      .global_scale = global_scale});
      }
    }
  });
}

}  // namespace

void quantize(const QuantizeOperands& operands) {
  if (const auto& recipe = operands.global_recipe) {
    write_code(fp32, static_cast<std::byte*>(operands.scaling.global_scale->data),
               recipe->code(amax_of_all(operands.values)));
  }
  if (operands.recipe) write_scales(operands, *operands.recipe);
  const DType type = operands.codes.dtype;
  for_each_element(operands, [&](const Element& e) {
    const float ratio = static_cast<float>(load(operands.values.dtype, e.value)) / (e.scale * e.global_scale);
    const u32 code =
        numbers::is_integer(type) ? numbers::encode_integer(type, ratio, e.zero) : numbers::encode(type, ratio);
    *e.code = e.shift == 0 ? static_cast<std::byte>(code) : *e.code | static_cast<std::byte>(code << e.shift);
  });
}

void dequantize(const QuantizeOperands& operands) {
  const DType type = operands.values.dtype;
  for_each_element(operands, [&](const Element& e) {
    const float steps = numbers::decode(operands.codes.dtype, std::to_integer<u32>(*e.code) >> e.shift) - e.zero;
    if (type == fp64) return store(fp64, e.value, static_cast<double>(steps) * e.scale * e.global_scale);
    write_code(type, e.value, numbers::encode(type, steps * (e.scale * e.global_scale), numbers::Overflow::special));
  });
}

void convert_scales(const ConvertScalesOperands& operands) {
  const TensorView& grid = operands.to.scales;
  if (grid.empty()) return;
  const bool is_padded = operands.to.layout == ScaleLayout::interleaved;
  const Index rows = round_up<Index>(grid.shape[-2], is_padded ? 128 : 1);
  const Index columns = round_up<Index>(grid.shape[-1], is_padded ? 4 : 1);
  parallel_for(batch_count(grid.shape) * rows, work_of(grid), [&](Index task) {
    const BlockScales from(operands.from, task / rows);
    const BlockScales to(operands.to, task / rows);
    const Index down = task % rows;
    for (Index across = 0; across < columns; ++across) {
      u32 code = 0;
      if (down < grid.shape[-2] && across < grid.shape[-1])
        std::memcpy(&code, from.address(down, across), size_bytes(grid.dtype));
      write_code(grid.dtype, to.address(down, across), code);
    }
  });
}

}  // namespace tilery::reference
