// Makes the GEMM kernel's parameters, tensor maps included, for groups that each have their own tensors.
#pragma once

#include "convert/interleaved.h"
#include "groups/params.h"
#include "ptx/grid.cuh"
#include "ptx/math.cuh"
#include "ptx/tma.cuh"

#if defined(__CUDACC_RTC__) && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ < 1205
#error "Groups that have their own tensors need NVRTC 12.5 or later. An older one scales a tensor map's strides."
#endif

namespace tilery {

template <class T>
TILERY_DEVICE void copy_words(T* to, const T* from, u32 count, u32 thread, u32 threads) {
  TILERY_ROLLED
  for (u32 i = thread; i < count * sizeof(T) / sizeof(u64); i += threads)
    reinterpret_cast<u64*>(to)[i] = reinterpret_cast<const u64*>(from)[i];
}

TILERY_DEVICE void upload(const UploadParams& p) {
  ptx::allow_next_grid();
  ptx::wait_for_earlier_grids();
  copy_words(p.to, p.words, p.count, ptx::thread_index(), p.threads);
}

struct PlacedMatrix {
  char* data;
  int rows;
  int columns;
  i64 row_stride_bytes;
  i64 column_stride_bytes;
  int element_bytes;

  TILERY_DEVICE static PlacedMatrix of(const GroupMatrix& matrix, int rows, int columns, int element_bytes) {
    return {static_cast<char*>(const_cast<void*>(matrix.data)),
            rows,
            columns,
            matrix.row_stride * element_bytes,
            matrix.column_stride * element_bytes,
            element_bytes};
  }

  [[nodiscard]] TILERY_DEVICE PlacedMatrix turned_if(bool turn) const {
    if (!turn) return *this;
    return {data, columns, rows, column_stride_bytes, row_stride_bytes, element_bytes};
  }

  /// That of a single row is made up. A map that pads codes asks for a multiple of 32.
  [[nodiscard]] TILERY_DEVICE i64 pitch_bytes() const {
    return rows > 1 ? row_stride_bytes : ptx::target > 90 ? 32 : 16;
  }

  [[nodiscard]] TILERY_DEVICE bool suits_tma() const {
    return data != nullptr && (columns == 1 || column_stride_bytes == element_bytes) && pitch_bytes() > 0 &&
           pitch_bytes() >> 40 == 0 && (reinterpret_cast<i64>(data) | pitch_bytes()) % 16 == 0;
  }

  TILERY_DEVICE void write_to(StridedMatrix& matrix) const {
    matrix.data = data;
    matrix.row_stride_bytes = row_stride_bytes;
    matrix.column_stride_bytes = column_stride_bytes;
  }

  TILERY_DEVICE void write_to(TensorMap& map) const { ptx::retarget(map, data, columns, rows, pitch_bytes()); }
};

/// For one thread. A group whose inputs TMA cannot load gets a result of NaN, which nobody can mistake for an answer.
class Describer {
 public:
  TILERY_DEVICE Describer(const DescribeParams& params, u32 group)
      : p_(params),
        group_(params.groups[group]),
        complex_(params.complex == nullptr ? nullptr : params.complex + group),
        to_(params.listed[group]),
        m_(smaller(larger(group_.m, 0), params.most_m)),
        n_(smaller(larger(group_.n, 0), params.most_n)),
        k_(smaller(larger(group_.k, 0), params.most_k)) {}

  TILERY_DEVICE void run() {
    const bool loadable = k_ == 0 || ((p_.has_records || lines(0).suits_tma()) && lines(1).suits_tma() &&
                                      (!takes_codes || (has_whole_codes(0) && has_whole_codes(1))));
    if (!loadable) k_ = 0;
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      set_input(which);
      set_scales(which);
    }
    set_epilogue(loadable ? group_.alpha : ptx::float_from_bits(~0U));
    ptx::release_tensor_maps();
  }

 private:
  static constexpr bool takes_codes = ptx::target > 90;  // Of 4 or 6 bits, and with the scales of short blocks.

  [[nodiscard]] TILERY_DEVICE bool is_b(int which) const { return p_.swapped == (which == 0); }

  /// As extent by K.
  [[nodiscard]] TILERY_DEVICE PlacedMatrix place(int which, const GroupMatrix& a, const GroupMatrix& b,
                                                 int element_bytes) const {
    return is_b(which) ? PlacedMatrix::of(b, k_, n_, element_bytes).turned_if(true)
                       : PlacedMatrix::of(a, m_, k_, element_bytes);
  }

  [[nodiscard]] TILERY_DEVICE PlacedMatrix lines(int which) const {
    const int element_bytes = p_.has_records && which == 0 ? 1 : p_.input_bytes;
    PlacedMatrix matrix = place(which, group_.a, group_.b, element_bytes).turned_if(!p_.k_major[which]);
    if (takes_codes && p_.packs_nibbles) matrix.columns = ceil_div(k_, 2);
    return matrix;
  }

  /// The tensor cores would multiply the nibble after an odd K, and cannot do without block scales.
  [[nodiscard]] TILERY_DEVICE bool has_whole_codes(int which) const {
    if (p_.scale_block > 0 && (is_b(which) ? group_.b_scales : group_.a_scales).data == nullptr) return false;
    if (!p_.pads_nibbles[which]) return !p_.packs_nibbles || k_ % 2 == 0;
    const PlacedMatrix codes = lines(which);
    return k_ % p_.padded_k == 0 && (reinterpret_cast<i64>(codes.data) | codes.pitch_bytes()) % p_.padded_bytes == 0;
  }

  TILERY_DEVICE void set_input(int which) const {
    InputParams& input = to_.inputs[which];
    input.extent = is_b(which) ? n_ : m_;
    input.k = k_;
    if (p_.by_copies || (p_.has_records && which == 0)) return lines(which).write_to(input.dense_rows);
    if (k_ == 0 || input.extent == 0) {
      input.tma.first_slice = 1;  // Past the end of the model's map, which gives zeros.
    } else {
      lines(which).write_to(input.tma.map);
    }
  }

  TILERY_DEVICE void set_scales(int which) const {
    ScaleParams& scales = to_.scales[which];
    PlacedMatrix blocks = place(which, group_.a_scales, group_.b_scales, scales.element_bytes);
    if (takes_codes && p_.scale_block > 0 && to_.block_scales[which].interleaved) {
      blocks.column_stride_bytes = interleaved::tile_elements;
      blocks.row_stride_bytes =
          ceil_div<i64>(k_, p_.scale_block * i64{interleaved::tile_columns}) * interleaved::tile_elements;
    }
    blocks.write_to(scales.blocks);
    scales.in_fours = scales.block_rows.divisor() == 1 && blocks.row_stride_bytes == sizeof(float) &&
                      (!p_.gated || n_ / 2 % 4 == 0) &&
                      (reinterpret_cast<i64>(blocks.data) | blocks.column_stride_bytes) % 16 == 0;
    scales.global_scale = k_ == 0 ? nullptr : is_b(which) ? group_.b_global_scale : group_.a_global_scale;
    if (takes_codes && p_.scale_block > 0)
      set_block_scales(to_.block_scales[which], blocks, scales.block_rows.divisor());
    if (k_ > 0 && blocks.data != nullptr) return;
    scales.element_bytes = 0;
    scales.blocks.type = fp32;
  }

  TILERY_DEVICE void set_block_scales(BlockScaleParams& way, const PlacedMatrix& blocks, u32 block_rows) const {
    way.count = ceil_div(k_, p_.scale_block);
    const i64 starts = reinterpret_cast<i64>(blocks.data) | blocks.row_stride_bytes |
                       (way.interleaved ? blocks.column_stride_bytes : 0);
    const bool in_words = k_ > 0 && starts % 4 == 0 && (way.interleaved || blocks.column_stride_bytes == 1);
    way.alignment_bytes = !in_words ? 1 : way.interleaved && block_rows == 1 && starts % 16 == 0 ? 16 : 4;
  }

  [[nodiscard]] TILERY_DEVICE PlacedMatrix like_result(const GroupMatrix& matrix, DType type) const {
    return PlacedMatrix::of(matrix, m_, p_.gated ? n_ / 2 : n_, size_bytes(type)).turned_if(p_.swapped);
  }

  TILERY_DEVICE void set_epilogue(float alpha) const {
    EpilogueParams& e = to_.epilogue;
    PlacedMatrix d = like_result(group_.d, e.d.type);
    PlacedMatrix c = like_result(group_.c, e.c.type);
    e.bias_stride_bytes = group_.bias.column_stride * size_bytes(e.bias_type);
    if (complex_ != nullptr) {
      e.imaginary = complex_->imaginary;
      e.bias_stride_bytes = complex_->bias_stride_bytes;
      c.column_stride_bytes = complex_->c_column_stride_bytes;
      d.column_stride_bytes = complex_->d_column_stride_bytes;
    }
    d.write_to(e.d);
    e.rows = d.rows;
    e.columns = d.columns;
    const bool transposed = e.d_lines == Lines::columns;
    const PlacedMatrix d_lines = d.turned_if(transposed);
    if (e.d_lines != Lines::none && d.rows > 0 && d.columns > 0 && e.imaginary.d_odd_bytes == 0 &&
        d_lines.suits_tma()) {
      if (!p_.by_copies) d_lines.write_to(e.d_tma.map);
      if (d_lines.columns * i64{d.element_bytes} % 16 != 0) (transposed ? e.tma_rows : e.tma_columns) = d_lines.columns;
    } else {
      e.tma_rows = 0;
    }

    e.alpha = alpha;
    e.beta = group_.beta;
    c.write_to(e.c);
    if (group_.beta == 0 && e.imaginary.beta == 0) e.c.data = nullptr;
    e.c_lines = c.suits_tma()                                           ? Lines::rows
                : c.element_bytes == 2 && c.turned_if(true).suits_tma() ? Lines::columns
                                                                        : Lines::none;
    if (e.imaginary.c_odd_bytes != 0) e.c_lines = Lines::none;
    e.bias = static_cast<const char*>(group_.bias.data);
  }

  const DescribeParams& p_;
  const GroupDescription& group_;
  const ComplexGroup* complex_;
  OperandParams& to_;
  int m_;
  int n_;
  int k_;
};

/// A warp to each group.
TILERY_DEVICE void describe(const DescribeParams& p) {
  const u32 group = ptx::cta_index() * (p.threads / warp_threads) + ptx::warp_index();
  ptx::allow_next_grid();
  ptx::wait_for_earlier_grids();
  if (group >= p.count) return;
  copy_words(p.listed + group, &p.model, 1, ptx::lane_index(), warp_threads);
  ptx::release_tensor_maps();
  ptx::sync_warp();
  if (ptx::elect_one()) Describer(p, group).run();
}

}  // namespace tilery
