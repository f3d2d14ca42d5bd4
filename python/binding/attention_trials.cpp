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
#include "trial/verdict.h"

namespace tilery::python {
namespace {

using namespace nb::literals;
using Boundaries = std::vector<std::int32_t>;

constexpr std::array value_types{bf16, fp16, fp32, fp64, DType::e4m3, DType::e5m2, DType::int8};

std::optional<DType> parse_optional_type(const std::optional<std::string>& name, std::string_view subject) {
  return name ? std::optional(parse_dtype(*name, subject, value_types)) : std::nullopt;
}

bool has_codes(const AttentionCase& test) {
  return size_bytes(test.type) == 1 || size_bytes(test.kv_type.value_or(test.type)) == 1 ||
         size_bytes(test.out_type.value_or(bf16)) == 1;
}

void init_case(AttentionCase* self, std::int64_t batch, std::int64_t seq_q, std::int64_t seq_kv, std::int64_t heads,
               std::int64_t kv_heads, std::int64_t dim, std::optional<std::int64_t> v_dim, const std::string& dtype,
               nb::handle causal, nb::handle scale, nb::handle window, nb::handle softcap, bool alibi, bool sinks,
               const std::optional<std::string>& mask, const std::string& mask_axes, bool lse,
               const std::optional<Boundaries>& cu_seqlens_q, const std::optional<Boundaries>& cu_seqlens_k,
               bool has_heads_first, bool fast_accumulate, std::optional<int> sm_limit, std::uint64_t seed,
               const std::optional<std::string>& kv_dtype, const std::optional<std::string>& out_dtype,
               std::optional<HeadScales> scales, const std::optional<TrialCache>& cache, bool latent,
               bool batch_invariant, const std::optional<std::string>& kernel) {
  AttentionCase test{.batch = batch,
                     .seq_q = seq_q,
                     .seq_kv = seq_kv,
                     .heads = heads,
                     .kv_heads = kv_heads,
                     .dim = dim,
                     .v_dim = v_dim,
                     .type = parse_dtype(dtype, "attention: `dtype`", value_types),
                     .options = {.causal = to_causal(causal),
                                 .scale = to_optional_float(scale, {"attention", "scale"}),
                                 .window = to_window(window),
                                 .softcap = to_optional_float(softcap, {"attention", "softcap"}),
                                 .fast_accumulate = fast_accumulate,
                                 .sm_limit = sm_limit,
                                 .batch_invariant = batch_invariant,
                                 .kernel = kernel},
                     .cu_seqlens_q = cu_seqlens_q.value_or(Boundaries()),
                     .cu_seqlens_k = cu_seqlens_k.value_or(Boundaries()),
                     .slopes = alibi ? Slopes::per_head : Slopes::none,
                     .sinks = sinks ? std::optional(fp32) : std::nullopt,
                     .has_lse = lse,
                     .seed = seed,
                     .kv_type = parse_optional_type(kv_dtype, "attention: `kv_dtype`"),
                     .out_type = parse_optional_type(out_dtype, "attention: `out_dtype`"),
                     .scales = scales.value_or(HeadScales::per_head),
                     .cache = cache,
                     .latent = latent};
  if (scales && !has_codes(test))
    refuse(
        "attention: `scales` is given, but no tensor has 8 bits. Leave it out, or name e4m3, e5m2 or int8 as a type.");
  if (mask) {
    test.mask = {.type = parse_dtype(*mask, "attention: `mask`", std::array{DType::boolean, bf16, fp16, fp32}),
                 .axes = mask_axes};
  }
  if (has_heads_first) test.q = test.k = test.v = test.out = heads_first;
  new (self) AttentionCase(std::move(test));
}

/// Of one key and its value, for one head.
std::int64_t key_bytes(const AttentionCase& test) {
  const std::int64_t columns = test.dim + (test.latent ? 0 : test.v_dim.value_or(test.dim));
  return columns * size_bytes(test.kv_type.value_or(test.type));
}

std::string describe(nb::handle q, nb::handle k, nb::handle v, nb::handle out, const nb::kwargs& keywords) {
  const AttentionCall call(q, k, v, keywords);
  return describe_attention(call.q.view(), call.k.view(), call.v.view(), Array(out, {"attention", "out"}).view(),
                            call.options);
}

/// The number of wrong elements in a result from that GPU, given host copies.
std::int64_t count_wrong(nb::handle q, nb::handle k, nb::handle v, nb::handle out_object, std::optional<int> gpu,
                         const nb::kwargs& keywords) {
  const AttentionCall call(q, k, v, keywords);
  const Array out(out_object, {"check", "out"});
  const Device device = call.q.view().device;
  if (device != Device::cpu()) refuse("check: `q` is on ", device, ". Copy the tensors to the CPU.");
  const nb::gil_scoped_release unlocked;
  const AttentionOperands operands =
      validate_attention(call.q.view(), call.k.view(), call.v.view(), out.view(), call.options, nullptr);
  const TensorCores cores = tensor_cores_of(driver_for(to_device(gpu)).get());
  return reference::check_attention(operands, Arithmetic::tensor_core, cores).wrong;
}

const char* key_cuts(const AttentionExplanation& found) {
  const CutPlan& cuts = found.plan.cuts;
  return cuts.part_rows == 0 ? "none" : cuts.kind == KeyCuts::fixed ? "fixed" : "stream_k";
}

std::int64_t partial_bytes(const AttentionExplanation& found) {
  const AttentionPlan& plan = found.plan;
  return plan.cuts.part_rows * (plan.order.tile_v + PartParams::weight_floats) * size_bytes(fp32);
}

void bind_parts_of_a_case(nb::module_& module) {
  nb::enum_<HeadScales>(module, "HeadScales")
      .value("none", HeadScales::none)
      .value("number", HeadScales::number)
      .value("tensor", HeadScales::tensor)
      .value("head", HeadScales::per_head)
      .value("sequence", HeadScales::per_sequence_and_kv_head);
  nb::enum_<TrialRotary>(module, "TrialRotary")
      .value("none", TrialRotary::none)
      .value("halves", TrialRotary::halves)
      .value("interleaved", TrialRotary::interleaved);
  nb::class_<TrialCache>(module, "TrialCache")
      .def(nb::init<std::vector<std::int32_t>, std::int64_t, std::int64_t, TrialRotary>(), "lengths"_a, "page_size"_a,
           "new_tokens"_a, "rotary"_a);
}

void bind_explanation(nb::module_& module) {
  nb::class_<TileCandidate>(module, "TileCandidate")
      .def_prop_ro("queries", [](const TileCandidate& self) { return self.config.tile_q(); })
      .def_prop_ro("keys", [](const TileCandidate& self) { return self.config.tile_keys; })
      .def_prop_ro("stages",
                   [](const TileCandidate& self) {
                     return std::vector{self.config.q_stages, self.config.k_stages, self.config.v_stages};
                   })
      .def_prop_ro("warps", [](const TileCandidate& self) { return self.config.threads() / warp_threads; })
      .def_prop_ro("resident_ctas", [](const TileCandidate& self) { return self.config.resident_ctas; })
      .def_prop_ro("k_pieces", [](const TileCandidate& self) { return self.config.k_pieces; })
      .def_prop_ro("shared_bytes", [](const TileCandidate& self) { return self.config.shared_bytes(); })
      .def_ro("registers", &TileCandidate::registers)
      .def_ro("refusal", &TileCandidate::refusal);
  nb::class_<AttentionExplanation>(module, "AttentionExplanation")
      .def_ro("kernel", &AttentionExplanation::kernel)
      .def_prop_ro("ctas", [](const AttentionExplanation& self) { return self.plan.ctas; })
      .def_prop_ro("columns", [](const AttentionExplanation& self) { return self.plan.order.tile_v; })
      .def_prop_ro("passes", [](const AttentionExplanation& self) { return self.plan.order.v_tiles; })
      .def_prop_ro("portable", [](const AttentionExplanation& self) { return self.plan.config.portable(); })
      .def_prop_ro("serves", [](const AttentionExplanation& self) { return self.plan.config.serves; })
      .def_prop_ro("packed_heads",
                   [](const AttentionExplanation& self) { return self.plan.order.packed_heads.divisor(); })
      .def_prop_ro("key_cuts", key_cuts)
      .def_prop_ro("partial_bytes", partial_bytes)
      .def_prop_ro("kernels", [](const AttentionExplanation& self) { return self.plan.kernels(); })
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
  bind_parts_of_a_case(module);
  bind_explanation(module);
  module.def("describe_attention", describe);
  module.def("count_wrong_attention", count_wrong, "q"_a, "k"_a, "v"_a, "out"_a, "gpu"_a.none(), "keywords"_a);
  nb::class_<AttentionCase>(module, "AttentionCase")
      .def("__init__", init_case, "batch"_a, "seq_q"_a, "seq_kv"_a, "heads"_a, "kv_heads"_a, "dim"_a, nb::kw_only(),
           "v_dim"_a = nb::none(), "dtype"_a = "bf16", "causal"_a = false, "scale"_a = nb::none(),
           "window"_a = nb::none(), "softcap"_a = nb::none(), "alibi"_a = false, "sinks"_a = false,
           "mask"_a = nb::none(), "mask_axes"_a = "qk", "lse"_a = false, "cu_seqlens_q"_a = nb::none(),
           "cu_seqlens_k"_a = nb::none(), "heads_first"_a = false, "fast_accumulate"_a = false,
           "sm_limit"_a = nb::none(), "seed"_a = 0, "kv_dtype"_a = nb::none(), "out_dtype"_a = nb::none(),
           "scales"_a = nb::none(), "cache"_a = nb::none(), "latent"_a = false, "batch_invariant"_a = false,
           "kernel"_a = nb::none())
      .def_prop_ro("key_bytes", key_bytes)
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
