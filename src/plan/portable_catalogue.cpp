#include "plan/portable_catalogue.h"

#include <algorithm>
#include <iterator>
#include <tuple>

#include "plan/decoding_kernels.h"
#include "plan/gemm_choices.h"
#include "plan/gemm_precision.h"
#include "plan/pairwise_cover.h"
#include "plan/portable_kernels.h"
#include "plan/weight_records.h"

namespace tilery {
namespace {

constexpr DType e4m3 = DType::e4m3;
constexpr DType e5m2 = DType::e5m2;
constexpr DType int8 = DType::int8;
constexpr DType int32 = DType::int32;

/// The inputs of a product as the kernel sees them, so with any records as a.
struct Inputs {
  GemmProblem problem;
  bool fast_accumulate = false;
};

void add_eight_bit_inputs(std::vector<Inputs>& all, Side sparse) {
  constexpr std::int64_t overflowing_k = 1 << 20;  // Sums of int8 are then promoted.
  for (const auto& [a, b] : {std::pair(e4m3, e4m3), {e4m3, e5m2}, {e5m2, e4m3}, {e5m2, e5m2}, {int8, int8}}) {
    GemmProblem problem{.input = a, .b_input = b, .sparse = sparse};
    all.push_back({problem});
    if (is_fp8(a)) all.push_back({problem, /*fast_accumulate=*/true});
    if (sparse == Side::neither) {
      for (const ScaleKind kind : {ScaleKind::blocks, ScaleKind::row_blocks}) {
        problem.b_scales = kind;
        all.push_back({problem});
      }
    } else if (a == int8) {
      problem.k = overflowing_k;
      all.push_back({problem});
    }
  }
}

std::vector<Inputs> all_inputs() {
  std::vector<Inputs> all;
  for (const DType type : {bf16, fp16}) {
    for (const bool b_k_major : {true, false}) {
      for (const bool a_k_major : {true, false})
        all.push_back({{.input = type, .a_k_major = a_k_major, .b_k_major = b_k_major}});
      all.push_back({{.input = type, .b_k_major = b_k_major, .sparse = Side::a}});
    }
    all.push_back({{.input = type, .expanded = Side::b}});
  }
  for (const Side sparse : {Side::neither, Side::a}) add_eight_bit_inputs(all, sparse);
  for (const Side expanded : {Side::neither, Side::b}) {
    for (const GemmProblem& problem : every_precision({.input = fp32, .expanded = expanded})) all.push_back({problem});
  }
  for (const WeightForm& form : weight_forms()) {
    for (const DType other : {bf16, fp16, e4m3, e5m2}) {
      if (!is_fp8(other) || form.decodes_to_fp8())
        all.push_back({{.input = decoded_type(other), .b_input = other, .weight = form}});
    }
  }
  return all;
}

/// Whether a call with such inputs may ask for this result and activation.
bool has_epilogue(const GemmProblem& p) {
  const bool is_plain = p.activation == Activation::none;
  if (p.output == int32) return p.input == int8 && is_plain && p.k == 0 && p.b_scales == ScaleKind::tensor;
  if (p.expanded != Side::neither) return is_plain && !is_fp8(p.output);
  return !is_fp8(p.output) || (p.in_records() == Side::neither && p.input != fp32);
}

void add_group_forms(std::vector<GemmConfig>& configs, GemmConfig c) {
  if (c.sparse) return;
  for (const GroupForm form : {GroupForm::shifted, GroupForm::trimmed, GroupForm::listed}) {
    for (const bool gathers : {false, true}) {
      c.group_form = form;
      c.gathers = gathers;
      if (serves_groups(c)) configs.push_back(c);
    }
  }
}

void add_tiles(std::vector<GemmConfig>& configs, const GemmProblem& problem, bool fast_accumulate) {
  for (const GemmTile& tile : problem.tiles()) {
    for (const bool swapped : {false, true}) {
      // A swap makes another kernel only where it brings the gates into the records.
      if (swapped && (!is_gated(problem.activation) || problem.in_records() == Side::neither)) continue;
      if (!admits({.fast_accumulate = fast_accumulate}, swapped ? problem.swapped() : problem, tile, swapped)) continue;
      configs.push_back(problem.config(tile, swapped, fast_accumulate));
      add_group_forms(configs, configs.back());
    }
  }
}

void add_doubles(std::vector<GemmConfig>& configs, const GpuDescription& gpu) {
  for (const Activation activation : {Activation::none, Activation::relu, Activation::gelu, Activation::silu})
    add_tiles(configs, on_gpu({.input = fp64, .output = fp64, .activation = activation}, {}, gpu), false);
}

}  // namespace

bool fits(const GemmConfig& config, const GpuDescription& gpu) {
  return config.shared_bytes(min_stages) <= gpu.shared_bytes_per_cta;
}

std::vector<GemmConfig> plannable_configs(const GpuDescription& gpu, const std::optional<std::string>& kernel) {
  std::vector<Inputs> inputs = all_inputs();
  for (Inputs& of : inputs) of.problem = on_gpu(of.problem, {.kernel = kernel}, gpu);
  std::vector<GemmConfig> configs;
  for (int activation = 0; activation <= static_cast<int>(Activation::clamped_swiglu); ++activation) {
    for (const DType output : {bf16, fp16, fp32, e4m3, e5m2, int32}) {
      for (auto [problem, fast_accumulate] : inputs) {
        problem.output = output;
        problem.activation = static_cast<Activation>(activation);
        if (has_epilogue(problem) && can_compute(problem)) add_tiles(configs, problem, fast_accumulate);
      }
    }
  }
  add_doubles(configs, gpu);
  std::erase_if(configs, [&](const GemmConfig& c) { return !fits(c, gpu); });
  return configs;
}

std::vector<GemmConfig> portable_configs(Coverage coverage, const GpuDescription& gpu) {
  std::vector<GemmConfig> configs = plannable_configs(gpu, std::string(portable_kernel_name));
  std::erase_if(configs,
                [](const GemmConfig& c) { return must_turn_b(c.sparse && !c.gates_rows, c.activation, c.b_k_major); });
  if (coverage == Coverage::whole) return configs;
  // The selftest makes cases of each kind's kernel, and they cannot have gates in records.
  std::erase_if(configs, [](const GemmConfig& c) { return c.gates_rows && !c.grouped(); });
  return one_of_each(configs, [](GemmConfig c) {
    // A kind's place decides its kernel, and so the names of selftest cases. So fp64 follows the rest, and then come
    // the floats of groups that share their tensors, as one kind, since those of lists take more registers.
    const bool shares_floats = (c.input == fp32 || c.complex) && c.grouped() && c.group_form != GroupForm::listed;
    if (shares_floats) c = {};
    // Groups add only a way to find their tiles, so they tell apart only what takes more registers.
    const DType input = c.grouped() || size_bytes(c.input) == 2 ? fp16 : is_fp8(c.input) ? e4m3 : c.input;
    return std::tuple(shares_floats, c.input == fp64, c.group_form, c.gathers, c.tile_m, c.tile_n, c.decodes(),
                      c.sparse, input, c.adds_each_step(), c.has_planes());
  });
}

}  // namespace tilery
