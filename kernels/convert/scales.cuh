// Scales whose type is a run-time value.
#pragma once

#include "convert/team.cuh"
#include "numbers/packed.cuh"

namespace tilery {

/// Calls `Job::run` with the type as a constant, so that each gets the short code that suits it.
template <class Job, DType First, DType... Rest>
TILERY_DEVICE void with_constant(DType type, const Job& job) {
  if constexpr (sizeof...(Rest) > 0) {
    if (type != First) return with_constant<Job, Rest...>(type, job);
  }
  job.template run<First>();
}

template <class Job>
TILERY_DEVICE void with_scale_type(DType type, const Job& job) {
  with_constant<Job, fp32, DType::ue8m0, DType::ue4m3, DType::e4m3, bf16, fp16, DType::ue5m3>(type, job);
}

TILERY_DEVICE float load_global_scale(const ConvertParams& p) {
  return p.global_scale != nullptr ? *p.global_scale : 1;
}

/// What each run of a thread was given. The scales include the global one.
template <ConvertConfig C>
class GivenScales {
 public:
  TILERY_DEVICE GivenScales(const ConvertParams& p, const ThreadRuns<C>& runs) {
    const float global_scale = load_global_scale(p);
    if (numbers::is_integer(C.element) && p.zeros.data != nullptr) Load{runs, p.zeros, zeros}.template run<C.element>();
    with_scale_type(p.recipe.type, Load{runs, p.scales, scales, p.scales_are_interleaved});
#pragma unroll
    for (float& scale : scales) scale *= global_scale;
  }

  float scales[C.thread_runs];
  float zeros[C.thread_runs] = {};

 private:
  struct Load {
    template <DType Type>
    TILERY_DEVICE void run() const {
      char* addresses[C.thread_runs];
      if constexpr (C.conversion == Conversion::dequantize_mapped) {
        runs.find_mapped_blocks(grid, is_interleaved, size_bytes(Type), addresses);
      } else {
        runs.find_blocks(grid, addresses);
      }
      Packed<Type, 1> codes[C.thread_runs];
#pragma unroll
      for (int i = 0; i < C.thread_runs; ++i) codes[i].load_if(runs.has(i), addresses[i]);
#pragma unroll
      for (int i = 0; i < C.thread_runs; ++i) values[i] = codes[i][0];
    }

    const ThreadRuns<C>& runs;
    const StridedMatrices& grid;
    float* values;
    bool is_interleaved = false;
  };
};

}  // namespace tilery
