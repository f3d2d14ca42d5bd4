// How the host describes the kernel that writes new tokens into a cache, and turns queries.
#pragma once

#include "parts/attention_params.h"

namespace tilery {

/// Q, K or V. A warp has one head of one token.
struct AppendJob {
  u32 end_warp;  // Of this job and those before it.
  Divider heads;
  Divider tokens;        // Of each sequence or, if they are packed, of all.
  StridedVector bounds;  // Absent unless they are.
  int columns;
  HeadTensor from;
  HeadTensor to;
  DType from_type;
  DType to_type;
  HeadScaleParams scale;
  int pairs;       // That are turned.
  bool advances;   // Otherwise all tokens are turned as the first is.
  bool is_cached;  // Otherwise `to` has the shape of `from`.
};

struct AppendParams {
  static constexpr int threads = 128;
  static constexpr int warps = threads / warp_threads;
  static constexpr int most_jobs = 3;

  AppendJob jobs[most_jobs];
  u32 sequences;
  CacheParams cache;
  PageParams pages;
  HeadTensor cos;  // A row for each position.
  HeadTensor sin;
  int last_position;
  DType rotary_type;
  bool interleaved;
};

}  // namespace tilery
