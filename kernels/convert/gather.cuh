#pragma once

#include "convert/record_params.h"
#include "numbers/load.cuh"
#include "numbers/packed.cuh"

namespace tilery {

TILERY_DEVICE float any_scale_to_float(u32 bits, DType type) {
  if (type == DType::ue5m3) return numbers::decode(DType::ue5m3, bits);
  if (type != DType::ue4m3 && type != DType::e4m3) return scale_to_float(bits, type);
  return ptx::widen_fp16(ptx::widen_fp8<DType::e4m3>(type == DType::ue4m3 ? bits & 0x7f : bits));
}

/// Narrow elements become (code - zero) * scale in bf16, and their global scale is left to the GEMM. Those of 16 bits
/// stay as they are. Empty positions get 0.
template <DType Given>
TILERY_DEVICE void gather(const RecordPlace& place) {
  constexpr int count = RecordParams::gathered_positions;
  const RecordParams& p = place.p;
  const GivenMatrix& given = place.given;
  const int first = (place.across * p.threads + place.thread) * count;
  if (first >= p.length) return;
  int columns[count];
#pragma unroll
  for (int i = 0; i < count; ++i) columns[i] = place.column_at(first + i);

  const auto gather_row = [&](int row) {
    u32 codes[count];
#pragma unroll
    for (int i = 0; i < count; ++i) codes[i] = columns[i] >= 0 ? given.code(Given, row, columns[i]) : 0;
    Packed<bf16, count> values;
    if constexpr (size_bytes(Given) == 2) {
#pragma unroll
      for (int i = 0; i < count / 2; ++i) values.words[i] = codes[2 * i] | codes[2 * i + 1] << 16;
    } else {
      float scale = 1;
      float zero = 0;
      values = values.round([&](int i) -> float {
        if (columns[i] < 0) return 0;
        if (given.scales.exists() && (i == 0 || place.order.exists())) {  // Else all lie in one block.
          const int down = given.block_of_row(row);
          const int across = given.block_of_column(columns[i]);
          const DType type = p.given.scales.type;
          scale = any_scale_to_float(ptx::load_or(0, size_bytes(type), given.scale_address(down, across)), type);
          if (given.zeros.exists()) zero = numbers::decode(Given, *given.zeros.address(down, across));
        }
        return (numbers::decode(Given, codes[i]) - zero) * scale;
      });
    }
    return values;
  };

  // No load is moved past a store, which might overlap it for all that the compiler knows.
  constexpr int at_once = size_bytes(Given) == 2 ? RecordParams::gathered_rows : 1;
  const int end = smaller((place.down + 1) * p.gathered_rows, p.given.rows);
  TILERY_ROLLED
  for (int row = place.down * p.gathered_rows; row < end; row += at_once) {
    Packed<bf16, count> rows[at_once];
#pragma unroll
    for (int i = 0; i < at_once; ++i) rows[i] = gather_row(smaller(row + i, end - 1));
#pragma unroll
    for (int i = 0; i < at_once; ++i) {
      if (row + i < end) rows[i].store(reinterpret_cast<char*>(place.made.address(row + i, first)));
    }
  }
}

}  // namespace tilery
