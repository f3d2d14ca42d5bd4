// The same as kernels.cu for the portable kernels. It is read for the two oldest TILERY_TARGETs and for the newest.
#include "attention/portable.cuh"
#include "gemm/portable.cuh"

namespace tilery {

/// What `change` makes of a plain kernel for inputs of this type.
template <class Change>
constexpr GemmConfig portable(DType input, Change change) {
  GemmConfig config{Consumers::cooperative, 128, 64, input, bf16, true, true, Activation::none, Loader::cp_async};
  config.portable = true;
  change(config);
  return config;
}

constexpr GemmConfig transposed = portable(fp16, [](GemmConfig& c) {
  c.tile_n = 128;
  c.a_k_major = c.b_k_major = false;
});
constexpr GemmConfig scaled_each_step = portable(DType::e4m3, [](GemmConfig& c) {
  c.scales = Scales::every_column;
  c.promotes = true;
});
constexpr GemmConfig of_experts = portable(fp16, [](GemmConfig& c) {
  c.activation = Activation::swiglu;
  c.scales = Scales::at_end;
  c.weight = {DType::int4, fp16, 1, true};
  c.group_form = GroupForm::shifted;
  c.gathers = c.gates_rows = true;
});
constexpr GemmConfig on_cores = portable(fp32, [](GemmConfig& c) { c.precision = Precision::fp32; });
constexpr GemmConfig of_fp64 = portable(fp64, [](GemmConfig& c) {
  c.output = fp64;
  c.activation = Activation::gelu;
  if (ptx::target < 80) c.precision = Precision::fp32;
});

template __device__ void portable_gemm<transposed>(const GemmParams&);
template __device__ void portable_gemm<scaled_each_step>(const GemmParams&);
template __device__ void portable_gemm<of_experts>(const GemmParams&);
template __device__ void portable_gemm<on_cores>(const GemmParams&);
template __device__ void portable_gemm<of_fp64>(const GemmParams&);

/// What `change` makes of plain attention with heads of 64.
template <class Change>
constexpr AttentionConfig attending(DType input, Change change) {
  AttentionConfig config{input, 64, 64, 32, 4, 1, 2, 2};
  config.target = ptx::target;
  config.group_rows = AttentionConfig::strip_rows;
  change(config);
  return config;
}

constexpr AttentionConfig two_strips = attending(fp16, [](AttentionConfig& c) {
  c.group_rows *= 2;
  c.k_stages = c.v_stages = 1;
  c.whole_vectors = false;
  c.rules = {.scales = true, .caps = true, .alibi = true, .mask = MaskKind::fp32};
});
constexpr AttentionConfig latent_pages = attending(fp16, [](AttentionConfig& c) {
  c.dim = 576;
  c.tile_v = 256;
  c.v_stages = 0;
  c.cache = DType::e4m3;
  c.serves = c.latent = true;
  c.paging = Paging::rows;
  c.v_groups = 2;
});

template __device__ void portable_attention<two_strips>(const AttentionParams&);
template __device__ void portable_attention<latent_pages>(const AttentionParams&);

#if TILERY_TARGET >= 75
constexpr AttentionConfig of_codes = attending(DType::int8, [](AttentionConfig& c) { c.half_sums = c.serves = true; });

template __device__ void portable_attention<of_codes>(const AttentionParams&);
#endif

#if TILERY_TARGET >= 75
constexpr GemmConfig scaled_at_end = portable(DType::int8, [](GemmConfig& c) { c.scales = Scales::at_end; });

template __device__ void portable_gemm<scaled_at_end>(const GemmParams&);
#endif

#if TILERY_TARGET >= 80
constexpr GemmConfig of_tf32 = portable(fp32, [](GemmConfig& c) { c.output = fp32; });
constexpr GemmConfig of_sparse = portable(bf16, [](GemmConfig& c) { c.sparse = true; });

template __device__ void portable_gemm<of_tf32>(const GemmParams&);
template __device__ void portable_gemm<of_sparse>(const GemmParams&);
#endif

}  // namespace tilery
