// Splits or expands the inputs of groups that only the GPU knows, and describes the real products of those copies.
#pragma once

#include "convert/repack_floats.cuh"
#include "groups/copy_params.h"

namespace tilery {

/// One group, as a thread sees it. One whose inputs cannot be read is described without any, and so gets NaN.
template <int PartBytes, bool Splits>
class GroupCopy {
 public:
  TILERY_DEVICE GroupCopy(const CopyGroupsParams& params, u32 index)
      : p_(params),
        group_(params.groups[index]),
        index_(index),
        m_(smaller(larger(group_.m, 0), params.most_m)),
        n_(smaller(larger(group_.n, 0), params.most_n)),
        k_(smaller(larger(group_.k, 0), params.most_k) * (is_complex() ? 2 : 1)) {}

  [[nodiscard]] TILERY_DEVICE u32 tiles(int which) const {
    return m_ > 0 && n_ > 0 && is_readable() ? ceil_div(extent(which), side) * ceil_div<u32>(k_, side) : 0;
  }

  /// For an input that has tiles.
  TILERY_DEVICE void write_copy(int which, RepackCopy& to) const {
    const CopyGroupsParams::Input& input = p_.inputs[which];
    const GroupMatrix& from = source(which);
    const auto stride_bytes = [&](bool along_k) {
      const i64 whole = (along_k == (which == 0) ? from.column_stride : from.row_stride) * input.element.bytes;
      return counts_parts(which, along_k) ? whole / 2 : whole;
    };
    const bool turned = input.transposes;
    const u32 rows = turned ? k_ : extent(which);
    const u32 columns = turned ? extent(which) : k_;
    const i64 down_bytes = stride_bytes(turned);
    const i64 across_bytes = stride_bytes(!turned);
    to = {.columns = columns,
          .rows = Divider(rows),
          .column_stride_bytes = across_bytes,
          .from = {.data = static_cast<char*>(const_cast<void*>(from.data)), .stride_bytes = down_bytes},
          .to = {.data = copy_of(which), .stride_bytes = input.row_stride_bytes},
          .transposes = turned,
          .tiles_across = Divider(ceil_div(columns, side)),
          .tiles_down = Divider(ceil_div(rows, side)),
          .negated = input.negated};
#pragma unroll
    for (int parities = 0; parities < 4; ++parities) {
      to.extra_bytes[parities] = part_offset_bytes(
          counts_parts(which, turned) ? parities / 2 : 0, counts_parts(which, !turned) ? parities % 2 : 0,
          imaginary_offset_bytes(from, imaginary_source(which), input.element), down_bytes, across_bytes);
    }
  }

  TILERY_DEVICE void describe() const {
    constexpr int copied_bytes = Splits ? sizeof(u16) : PartBytes;
    p_.copied[index_] = {.m = static_cast<int>(extent(0)),
                         .n = static_cast<int>(extent(1)),
                         .k = Splits ? split_planes * round_up(k_, plane_step_k) : k_,
                         .alpha = group_.alpha,
                         .beta = group_.beta,
                         .a = {is_readable() ? copy_of(0) : nullptr, p_.inputs[0].row_stride_bytes / copied_bytes, 1},
                         .b = {copy_of(1), 1, p_.inputs[1].row_stride_bytes / copied_bytes},
                         .d = in_parts(group_.d, p_.d),
                         .c = in_parts(group_.c, p_.c),
                         .bias = in_parts(group_.bias, p_.bias)};
    if (is_complex()) describe_parts();
  }

 private:
  static constexpr u32 side = RepackCopy::float_tile_side;

  TILERY_DEVICE static GroupMatrix in_parts(const GroupMatrix& matrix, ElementForm form) {
    const int parts = form.bytes > form.part_bytes ? 2 : 1;
    return {matrix.data, matrix.row_stride * parts, matrix.column_stride * parts};
  }

  TILERY_DEVICE static i64 imaginary_offset_bytes(const GroupMatrix& matrix, const void* plane, ElementForm form) {
    if (form.bytes > form.part_bytes) return form.part_bytes;
    return reinterpret_cast<i64>(plane) - reinterpret_cast<i64>(matrix.data);
  }

  [[nodiscard]] TILERY_DEVICE bool is_complex() const { return p_.complex != nullptr; }
  [[nodiscard]] TILERY_DEVICE bool counts_parts(int which, bool along_k) const {
    return along_k ? is_complex() : p_.inputs[which].is_expanded;
  }
  [[nodiscard]] TILERY_DEVICE u32 extent(int which) const {
    return (which == 0 ? m_ : n_) * (p_.inputs[which].is_expanded ? 2 : 1);
  }
  [[nodiscard]] TILERY_DEVICE const GroupMatrix& source(int which) const { return which == 0 ? group_.a : group_.b; }
  [[nodiscard]] TILERY_DEVICE const void* imaginary_source(int which) const {
    if (p_.imaginary == nullptr) return nullptr;
    return which == 0 ? p_.imaginary[index_].a : p_.imaginary[index_].b;
  }
  [[nodiscard]] TILERY_DEVICE char* copy_of(int which) const {
    return p_.inputs[which].copies + index_ * p_.inputs[which].group_stride_bytes;
  }

  [[nodiscard]] TILERY_DEVICE bool is_readable() const {
    const auto has_parts = [](const void* at) { return at != nullptr && reinterpret_cast<u64>(at) % PartBytes == 0; };
    const auto has_input = [&](int which) {
      const bool is_planar = is_complex() && p_.inputs[which].element.bytes == PartBytes;
      return has_parts(source(which).data) && (!is_planar || has_parts(imaginary_source(which)));
    };
    return has_input(0) && has_input(1);
  }

  /// The kernel's columns count parts, and are those of the expanded input.
  TILERY_DEVICE void describe_parts() const {
    const ImaginaryDescription given = p_.imaginary != nullptr ? p_.imaginary[index_] : ImaginaryDescription{};
    const bool swapped = p_.inputs[0].is_expanded;
    const auto half_stride_bytes = [&](const GroupMatrix& matrix, ElementForm form) {
      return (swapped ? matrix.row_stride : matrix.column_stride) * form.bytes / 2;
    };
    const i64 d_bytes = half_stride_bytes(group_.d, p_.d);
    const i64 c_bytes = half_stride_bytes(group_.c, p_.c);
    const i64 bias_bytes = group_.bias.column_stride * p_.bias.bytes / (swapped ? 1 : 2);  // Rows count whole numbers.
    p_.complex[index_] = {.imaginary = {.alpha = given.alpha,
                                        .beta = given.beta,
                                        .bias_odd_bytes = imaginary_offset_bytes(group_.bias, given.bias, p_.bias) -
                                                          (swapped ? 0 : bias_bytes),
                                        .c_odd_bytes = imaginary_offset_bytes(group_.c, given.c, p_.c) - c_bytes,
                                        .d_odd_bytes = imaginary_offset_bytes(group_.d, given.d, p_.d) - d_bytes},
                          .bias_stride_bytes = bias_bytes,
                          .c_column_stride_bytes = c_bytes,
                          .d_column_stride_bytes = d_bytes};
  }

  const CopyGroupsParams& p_;
  const GroupDescription& group_;
  u32 index_;
  int m_;
  int n_;
  int k_;  // It counts parts.
};

template <int PartBytes, bool Splits>
TILERY_DEVICE void copy_groups(const CopyGroupsParams& p) {
  struct Shared {
    RepackCopy copy;
    typename FloatTile<PartBytes>::Words words;
  };
  static_assert(sizeof(Shared) <= CopyGroupsParams::shared_bytes);
  Shared& shared = ptx::dynamic_shared<Shared>();
  const auto [index, cta] = p.group_ctas.divide(ptx::cta_index());
  const int which = cta < p.inputs[0].ctas ? 0 : 1;
  const u32 first_tile = cta - which * p.inputs[0].ctas;
  ptx::wait_for_earlier_grids();
  ptx::allow_next_grid();

  const GroupCopy<PartBytes, Splits> group(p, index);
  const u32 tiles = group.tiles(which);
  if (cta == 0 && ptx::thread_index() == warp_threads) group.describe();
  if (first_tile < tiles && ptx::thread_index() == 0) group.write_copy(which, shared.copy);
  TILERY_ROLLED
  for (u32 number = first_tile; number < tiles; number += p.inputs[which].ctas) {
    ptx::sync_cta();
    const FloatTile<PartBytes> tile(shared.copy, number, shared.words);
    tile.load();
    ptx::sync_cta();
    tile.template store<Splits>();
  }
}

}  // namespace tilery
