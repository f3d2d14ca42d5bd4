// The parameters of the small kernels around a grouped GEMM.
#pragma once

#include "parts/operands.h"
#include "tilery/group_description.h"

namespace tilery {

inline constexpr int most_cta_threads = 1024;
inline constexpr int most_table_cluster_ctas = 8;

/// The rows of d that belong to no group. Where columns are split, it is transposed.
struct RestParams {
  StridedMatrix d;  // Null data if they are left as they are.
  int unit_bytes;   // 2, 4 or 16: what one store writes.
  u32 units;        // Of a row.
  Divider rows;     // Of one matrix.
};

struct TableJob {
  GroupTiling tiling;
  u32 groups;
  StridedVector sizes;  // Of int32. If absent, every group is full.
  bool are_counts;      // Otherwise they are ends.
  const OperandParams* listed;
  int listed_planes;  // Their K counts them all.
  TableParams table;
  u32 most_entries;
  u32* counters;
  u32 counter_count;
  RestParams rest;
};

struct TabulateParams {
  static constexpr int shared_bytes = 24 << 10;
  static constexpr int most_jobs = 2;  // Those of a layer of experts.

  TableJob jobs[most_jobs];
  u32 clusters_per_job;
  u32 cluster_ctas;
};

/// Brings descriptions that the host has made, in the order of the stream.
struct UploadParams {
  static constexpr int capacity = 500;
  static constexpr int threads = 256;

  u64* to;
  u32 count;
  u64 words[capacity];
};

/// What a GroupDescription cannot say of a complex product, in the kernel's terms.
struct ComplexGroup {
  ImaginaryParams imaginary;
  i64 bias_stride_bytes;
  i64 c_column_stride_bytes;
  i64 d_column_stride_bytes;
};

struct DescribeParams {
  static constexpr int threads = 128;
  static constexpr int padded_k = 128;  // A map that pads codes takes multiples of these two.
  static constexpr int padded_bytes = 32;

  OperandParams model;  // Its tensor maps have the right boxes.
  const GroupDescription* groups;
  OperandParams* listed;
  u32 count;
  int most_m;  // These two are in the caller's terms, and the rest in the kernel's.
  int most_n;
  bool swapped;
  bool gated;
  bool has_records;
  bool by_copies;  // The kernel takes addresses and strides, and no tensor maps.
  bool k_major[2];
  int input_bytes;
  const ComplexGroup* complex;  // Null for real products.
  int scale_block;              // These two are for tensor cores that apply scales, as in GemmConfig.
  bool packs_nibbles;
  bool pads_nibbles[2];  // That input's tensor map does.
  int most_k;
};

/// A number for each choice of an expert that a token made.
struct ChoiceMatrix {
  const char* data;
  i64 token_stride_bytes;
  i64 choice_stride_bytes;
  DType type;
};

inline constexpr u32 no_row = ~0U;

struct RouteParams {
  static constexpr int shared_bytes = 8 << 10;

  ChoiceMatrix ids;
  Divider top_k;
  u32 choices;  // Of all tokens.
  u32 experts;
  u32 experts_per_cta;  // At most its threads.
  u32* ends;            // Of each expert's rows.
  u32* sources;         // The token of each row.
  u32* rows;            // The row of each choice.
};

struct CombineParams {
  static constexpr int threads = 256;
  static constexpr int width = 8;  // Of a thread's piece of a token.

  ChoiceMatrix weights;
  u32 top_k;
  const u32* rows;
  const char* results;  // Its rows are dense, and padded to whole pieces.
  i64 result_stride_bytes;
  Divider pieces;  // Of a token.
  u64 all_pieces;
  int hidden;
  StridedMatrix out;
  bool out_in_pieces;  // They are whole, dense and aligned.
};

}  // namespace tilery
