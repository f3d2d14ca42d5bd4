// What the command line runs of attention: trials on made-up inputs.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "attention.h"
#include "bindings.h"
#include "device.h"
#include "trial/attention_trial.h"

namespace tilery::python {
namespace {

using namespace nb::literals;
using Boundaries = std::vector<std::int32_t>;

void init_case(AttentionCase* self, std::int64_t batch, std::int64_t seq_q, std::int64_t seq_kv, std::int64_t heads,
               std::int64_t kv_heads, std::int64_t dim, std::optional<std::int64_t> v_dim, const std::string& dtype,
               nb::handle causal, nb::handle scale, nb::handle window, nb::handle softcap, bool alibi, bool sinks,
               const std::optional<std::string>& mask, bool lse, const std::optional<Boundaries>& cu_seqlens_q,
               const std::optional<Boundaries>& cu_seqlens_k, bool has_heads_first, bool fast_accumulate,
               std::optional<int> sm_limit, std::uint64_t seed) {
  AttentionCase test{.batch = batch,
                     .seq_q = seq_q,
                     .seq_kv = seq_kv,
                     .heads = heads,
                     .kv_heads = kv_heads,
                     .dim = dim,
                     .v_dim = v_dim,
                     .type = parse_dtype(dtype, "attention: `dtype`", std::array{bf16, fp16, fp32, fp64}),
                     .options = {.causal = to_causal(causal),
                                 .scale = to_optional_float(scale, {"attention", "scale"}),
                                 .window = to_window(window),
                                 .softcap = to_optional_float(softcap, {"attention", "softcap"}),
                                 .fast_accumulate = fast_accumulate,
                                 .sm_limit = sm_limit},
                     .cu_seqlens_q = cu_seqlens_q.value_or(Boundaries()),
                     .cu_seqlens_k = cu_seqlens_k.value_or(Boundaries()),
                     .slopes = alibi ? Slopes::per_head : Slopes::none,
                     .sinks = sinks ? std::optional(fp32) : std::nullopt,
                     .has_lse = lse,
                     .seed = seed};
  if (mask) {
    test.mask = {.type = parse_dtype(*mask, "attention: `mask`", std::array{DType::boolean, bf16, fp16, fp32}),
                 .axes = "qk"};
  }
  if (has_heads_first) test.q = test.k = test.v = test.out = heads_first;
  new (self) AttentionCase(std::move(test));
}

}  // namespace

void bind_attention_trials(nb::module_& module) {
  nb::class_<AttentionCase>(module, "AttentionCase")
      .def("__init__", init_case, "batch"_a, "seq_q"_a, "seq_kv"_a, "heads"_a, "kv_heads"_a, "dim"_a, nb::kw_only(),
           "v_dim"_a = nb::none(), "dtype"_a = "bf16", "causal"_a = false, "scale"_a = nb::none(),
           "window"_a = nb::none(), "softcap"_a = nb::none(), "alibi"_a = false, "sinks"_a = false,
           "mask"_a = nb::none(), "lse"_a = false, "cu_seqlens_q"_a = nb::none(), "cu_seqlens_k"_a = nb::none(),
           "heads_first"_a = false, "fast_accumulate"_a = false, "sm_limit"_a = nb::none(), "seed"_a = 0)
      .def_ro("name", &AttentionCase::name);
  module.def(
      "run_attention_trial",
      [](const AttentionCase& test, std::optional<int> gpu, bool timed) {
        return run_trial(test, to_device(gpu), timed);
      },
      "case"_a, "gpu"_a.none(), "timed"_a, nb::call_guard<nb::gil_scoped_release>());
  module.def("attention_cases", [](std::optional<int> gpu) { return attention_cases(to_device(gpu)); }, "gpu"_a.none());
}

}  // namespace tilery::python
