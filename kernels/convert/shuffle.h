// From given matrices to records and back, code by code. A CTA has 64 rows by 128 of K.
#pragma once

#include "convert/record_params.h"
#include "numbers/code_words.h"

namespace tilery {

/// Which row and which of K each pair of codes in a record stands for. A thread's pairs are counted through its words.
class RecordPairs {
 public:
  TILERY_HOST_DEVICE constexpr explicit RecordPairs(DType element) : per_word(16 / numbers::width_bits(element)) {}

  static constexpr int per_thread = WeightForm::rows * WeightForm::step_k / 2 / warpgroup_threads;

  TILERY_HOST_DEVICE static constexpr int row(int row_pair, int which) {
    return row_pair / 8 * 16 + row_pair % 8 + 8 * which;
  }
  TILERY_HOST_DEVICE static constexpr int k(int thread, int pair) { return pair / 2 * 8 + thread % 4 * 2; }
  TILERY_HOST_DEVICE static constexpr int thread_of(int row, int k) { return (row / 16 * 8 + row % 8) * 4 + k % 8 / 2; }
  TILERY_HOST_DEVICE static constexpr int pair_of(int row, int k) { return k / 8 * 2 + row / 8 % 2; }

  [[nodiscard]] TILERY_HOST_DEVICE u32& word(unsigned char* record, int thread, int pair) const {
    const int index = pair / per_word;
    return reinterpret_cast<u32*>(record)[(index / 4 * warpgroup_threads + thread) * 4 + index % 4];
  }

  int per_word;
};

/// One of the scales of a CTA's record, and the zero that goes with it.
struct RecordBlock {
  TILERY_HOST_DEVICE RecordBlock(const RecordPlace& place, int index) {
    const WeightForm& form = place.p.form;
    const int row_pair = index / 2 / form.blocks_per_half();
    const int block = row_pair / form.row_pairs * form.blocks_per_half() + index / 2 % form.blocks_per_half();
    unsigned char* const record = place.made.address(place.down, place.across);
    row = place.down * form.rows + RecordPairs::row(row_pair % form.row_pairs, index % 2);
    position =
        (form.shared == SharedScales::along_k ? 0 : place.across) * form.step_k + block * form.step_k / form.blocks;
    scale = record + (form.scales_offset_bytes() - place.omitted_bytes() + index * size_bytes(form.scale));
    zero = record + (form.zeros_offset_bytes() - place.omitted_bytes() + index);
  }

  TILERY_HOST_DEVICE static int count(const RecordPlace& place) {
    const bool is_last = place.across + 1U == place.p.ctas_across.divisor();
    return place.p.form.shared != SharedScales::along_k || is_last ? place.p.form.scale_count() : 0;
  }

  int row;
  int position;
  unsigned char* scale;
  unsigned char* zero;
};

/// The code of the value 0 there. Any other might be scaled to infinity, which an activation of 0 makes NaN.
TILERY_HOST_DEVICE u32 empty_code(const RecordPlace& place, DType element, int row, int position) {
  const GivenMatrix& given = place.given;
  if (numbers::is_integer(element) && given.zeros.exists()) {
    const int column = place.column_at(position & -(WeightForm::step_k / place.p.form.blocks));
    if (column >= 0) return *given.zeros.address(given.block_of_row(row), given.block_of_column(column));
  }
  return numbers::encode(element, 0);
}

/// Rows past the last repeat it.
TILERY_HOST_DEVICE void shuffle_codes(const RecordPlace& place, DType element) {
  const RecordPairs pairs(element);
  const auto code = [&](int pair, int half) -> u32 {
    const int row =
        smaller(place.down * WeightForm::rows + RecordPairs::row(place.thread / 4, pair % 2), place.p.given.rows - 1);
    const int position = place.across * WeightForm::step_k + RecordPairs::k(place.thread, pair) + half;
    const int column = place.column_at(position);
    if (row < 0) return 0;
    return stored_code(element,
                       column < 0 ? empty_code(place, element, row, position) : place.given.code(element, row, column));
  };
  const int stored_pairs = place.omitted_bytes() > 0 ? pairs.per_thread / 2 : pairs.per_thread;
  TILERY_ROLLED
  for (int first = 0; first < stored_pairs; first += pairs.per_word) {
    u32 word = 0;
    for (int i = 0; i < pairs.per_word; ++i)
      word |= pair_in_word(stored_element(element), code(first + i, 0) | code(first + i, 1) << 16, i);
    pairs.word(place.made.address(place.down, place.across), place.thread, first) = word;
  }
}

/// A block with no column gets a scale whose bits are 0.
TILERY_HOST_DEVICE void shuffle_blocks(const RecordPlace& place, DType element) {
  const RecordParams& p = place.p;
  const GivenMatrix& given = place.given;
  TILERY_ROLLED
  for (int i = place.thread; i < RecordBlock::count(place); i += p.threads) {
    const RecordBlock block(place, i);
    const int down = given.block_of_row(larger(smaller(block.row, p.given.rows - 1), 0));
    const int column = p.given.k == 0 ? 0 : place.column_at(block.position);
    const int across = column >= 0 ? given.block_of_column(column) : 0;
    const bool exists = column >= 0 && down < p.given.blocks_down && across < p.given.blocks_across;
    const u32 mask = p.given.scales.type == DType::ue4m3 ? 0x7f : 0xff;  // The kernel reads it as e4m3.
    TILERY_ROLLED
    for (int byte = 0; byte < size_bytes(p.form.scale); ++byte)
      block.scale[byte] = exists ? given.scale_address(down, across)[byte] & mask : 0;
    if (p.form.zeros)
      *block.zero = stored_code(element, exists && given.zeros.exists() ? *given.zeros.address(down, across) : 0);
  }
  place.copy_global_scale();
}

/// Of the matrices that share a tensor by broadcasting, only the first writes it.
TILERY_HOST_DEVICE bool writes(const RecordPlace& place, const StridedMatrix& tensor) {
  const BatchShape& batch = place.p.batch;
  u32 outer = place.matrix;
  TILERY_ROLLED
  for (int axis = 0; axis < batch.axes; ++axis) {
    const Division split = batch.sizes[axis].divide(outer);
    if (split.remainder != 0 && tensor.batch_stride_bytes[axis] == 0) return false;
    outer = split.quotient;
  }
  return tensor.data != nullptr;
}

/// Here the CTA's 128 of K are columns, wherever their positions are.
TILERY_HOST_DEVICE void restore_codes(const RecordPlace& place, DType element) {
  const RecordParams& p = place.p;
  const RecordPairs pairs(element);
  const MatrixAt positions(p.positions, p.batch, place.matrix);
  const auto position_of = [&](int column) { return positions.exists() ? positions.at<int>(0, column) : column; };
  const auto code = [&](int row, int column) -> u32 {
    if (row >= p.given.rows || column >= p.given.k) return 0;
    const int position = position_of(column);
    const int k = position % WeightForm::step_k;
    const int pair = pairs.pair_of(row % WeightForm::rows, k);
    const u32 word = pairs.word(place.made.address(place.down, position / WeightForm::step_k),
                                pairs.thread_of(row % WeightForm::rows, k), pair);
    return given_code(element,
                      pair_from_word(stored_element(element), word, pair % pairs.per_word) >> k % 2 * 16 & 0xff);
  };

  const int column = place.across * WeightForm::step_k + place.thread;
  if (column >= p.given.k) return;
  if (place.down == 0 && writes(place, p.given.group_index))
    place.given.group_index.at<int>(0, column) = static_cast<int>(p.given.block_k.divide(position_of(column)).quotient);
  const int down = p.given.packs_rows ? 1 : 0;  // To the code in the high half of a byte.
  const int across = numbers::width_bits(element) == 4 ? 1 - down : 0;
  if ((column & across) != 0) return;
  TILERY_ROLLED
  for (int row = place.down * WeightForm::rows; row < smaller((place.down + 1) * WeightForm::rows, p.given.rows);
       row += 1 + down) {
    const u32 high = down + across > 0 ? code(row + down, column + across) : 0;
    *place.given.codes.address(row >> down, column >> across) = code(row, column) | high << 4;
  }
}

/// Each is taken from its block's first row and position.
TILERY_HOST_DEVICE void restore_blocks(const RecordPlace& place, DType element) {
  const RecordParams& p = place.p;
  TILERY_ROLLED
  for (int i = place.thread; i < RecordBlock::count(place); i += p.threads) {
    const RecordBlock block(place, i);
    const auto [down, row_in_block] = p.given.block_rows.divide(block.row);
    const auto [across, position_in_block] = p.given.block_k.divide(block.position);
    if (row_in_block != 0 || position_in_block != 0 || static_cast<int>(down) >= p.given.blocks_down ||
        static_cast<int>(across) >= p.given.blocks_across)
      continue;
    TILERY_ROLLED
    for (int byte = 0; byte < size_bytes(p.form.scale) && writes(place, p.given.scales); ++byte)
      place.given.scale_address(down, across)[byte] = block.scale[byte];
    if (writes(place, p.given.zeros)) *place.given.zeros.address(down, across) = given_code(element, *block.zero);
  }
  place.copy_global_scale();
}

}  // namespace tilery
