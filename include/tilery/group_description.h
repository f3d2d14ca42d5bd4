// One product of a grouped GEMM, as it lies in a GPU's memory. Kernels may include this file, so it includes nothing.
#pragma once

namespace tilery {

struct GroupMatrix {
  const void* data = nullptr;
  long long row_stride = 0;  // In elements, or for 4-bit codes in bytes.
  long long column_stride = 0;
};

/// d = activation(alpha * a @ b + beta * c + bias). What is optional may be null.
struct GroupDescription {
  int m = 0;
  int n = 0;
  int k = 0;
  float alpha = 1;
  float beta = 0;
  GroupMatrix a;  // (M, K)
  GroupMatrix b;  // (K, N)
  GroupMatrix d;
  GroupMatrix c;
  GroupMatrix bias;      // One row.
  GroupMatrix a_scales;  // A scale for each block of that input.
  GroupMatrix b_scales;
  const float* a_global_scale = nullptr;
  const float* b_global_scale = nullptr;
};

/// What a complex product has beyond that. Only a matrix of a planar type has an address here: that of its imaginary
/// parts, which have the strides of the real ones.
struct ImaginaryDescription {
  float alpha = 0;
  float beta = 0;
  const void* a = nullptr;
  const void* b = nullptr;
  const void* d = nullptr;
  const void* c = nullptr;
  const void* bias = nullptr;
};

}  // namespace tilery
