// What the command line runs of attention: trials on made-up inputs, their explanation, and the checker.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "array.h"
#include "attention.h"
#include "bindings.h"
#include "device.h"
#include "ops/attention.h"
#include "ops/attention_validate.h"
#include "reference/check_attention.h"
#include "runtime/precompile.h"
#include "trial/attention_explanation.h"
#include "trial/attention_trial.h"
#include "trial/needed_kernels.h"

namespace tilery::python {
namespace {

using namespace nb::literals;
using Boundaries = std::vector<std::int32_t>;

void init_case(AttentionCase* self, std::int64_t batch, std::int64_t seq_q, std::int64_t seq_kv, std::int64_t heads,
               std::int64_t kv_heads, std::int64_t dim, std::optional<std::int64_t> v_dim, const std::string& dtype,
               nb::handle causal, nb::handle scale, nb::handle window, nb::handle softcap, bool alibi, bool sinks,
               const std::optional<std::string>& mask, const std::string& mask_axes, bool lse,
               const std::optional<Boundaries>& cu_seqlens_q, const std::optional<Boundaries>& cu_seqlens_k,
               bool has_heads_first, bool fast_accumulate, std::optional<int> sm_limit, std::uint64_t seed) {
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
                 .axes = mask_axes};
  }
  if (has_heads_first) test.q = test.k = test.v = test.out = heads_first;
  new (self) AttentionCase(std::move(test));
}

std::string describe(nb::handle q, nb::handle k, nb::handle v, nb::handle out, nb::handle causal) {
  const auto array = [](nb::handle object, std::string_view name) { return Array(object, {"attention", name}); };
  return describe_attention(array(q, "q").view(), array(k, "k").view(), array(v, "v").view(), array(out, "out").view(),
                            {.causal = to_causal(causal)});
}

/// The number of wrong elements in a kernel's result, given host copies.
std::int64_t count_wrong(nb::handle q_object, nb::handle k_object, nb::handle v_object, nb::handle out_object,
                         nb::handle causal) {
  const Array q(q_object, {"check", "q"});
  const Array k(k_object, {"check", "k"});
  const Array v(v_object, {"check", "v"});
  const Array out(out_object, {"check", "out"});
  if (q.view().device != Device::cpu()) refuse("check: `q` is on ", q.view().device, ". Copy the tensors to the CPU.");
  const AttentionOptions options{.causal = to_causal(causal)};
  const nb::gil_scoped_release unlocked;
  return reference::check_attention(validate_attention(q.view(), k.view(), v.view(), out.view(), options, nullptr))
      .wrong;
}

void bind_explanation(nb::module_& module) {
  nb::class_<TileCandidate>(module, "TileCandidate")
      .def_prop_ro("queries", [](const TileCandidate& self) { return self.config.tile_q(); })
      .def_prop_ro("keys", [](const TileCandidate& self) { return self.config.tile_keys; })
      .def_prop_ro("stages",
                   [](const TileCandidate& self) {
                     return std::vector{self.config.q_stages, self.config.k_stages, self.config.v_stages};
                   })
      .def_prop_ro("k_pieces", [](const TileCandidate& self) { return self.config.k_pieces; })
      .def_prop_ro("shared_bytes", [](const TileCandidate& self) { return self.config.shared_bytes(); })
      .def_ro("registers", &TileCandidate::registers)
      .def_ro("refusal", &TileCandidate::refusal);
  nb::class_<AttentionExplanation>(module, "AttentionExplanation")
      .def_ro("kernel", &AttentionExplanation::kernel)
      .def_prop_ro("ctas", [](const AttentionExplanation& self) { return self.plan.ctas; })
      .def_prop_ro("columns", [](const AttentionExplanation& self) { return self.plan.order.tile_v; })
      .def_prop_ro("passes", [](const AttentionExplanation& self) { return self.plan.order.v_tiles; })
      .def_ro("candidates", &AttentionExplanation::candidates)
      .def_ro("repacked", &AttentionExplanation::repacked)
      .def_ro("tiles", &AttentionExplanation::tiles)
      .def_ro("computed_blocks", &AttentionExplanation::computed_blocks)
      .def_ro("skipped_blocks", &AttentionExplanation::skipped_blocks);
  module.def("explain_attention", explain_attention);
  module.def("kernels_for_attention", kernels_for_attention);
}

}  // namespace

void bind_attention_trials(nb::module_& module) {
  bind_explanation(module);
  module.def("describe_attention", describe);
  module.def("count_wrong_attention", count_wrong);
  nb::class_<AttentionCase>(module, "AttentionCase")
      .def("__init__", init_case, "batch"_a, "seq_q"_a, "seq_kv"_a, "heads"_a, "kv_heads"_a, "dim"_a, nb::kw_only(),
           "v_dim"_a = nb::none(), "dtype"_a = "bf16", "causal"_a = false, "scale"_a = nb::none(),
           "window"_a = nb::none(), "softcap"_a = nb::none(), "alibi"_a = false, "sinks"_a = false,
           "mask"_a = nb::none(), "mask_axes"_a = "qk", "lse"_a = false, "cu_seqlens_q"_a = nb::none(),
           "cu_seqlens_k"_a = nb::none(), "heads_first"_a = false, "fast_accumulate"_a = false,
           "sm_limit"_a = nb::none(), "seed"_a = 0)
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
