// Carries the cases of a Hopper over to the portable kernel.
#include "trial/portable_cases.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "core/known_gpus.h"
#include "core/text.h"
#include "plan/attention_plan.h"
#include "plan/gemm_choices.h"
#include "plan/gemm_precision.h"
#include "plan/portable_catalogue.h"
#include "plan/portable_kernels.h"
#include "plan/weight_records.h"
#include "runtime/driver.h"
#include "trial/case_problem.h"

namespace tilery {
namespace {

constexpr std::string_view large_prefix = "large/";

/// A name that holds one of these is about one of Hopper's kernels or tiles.
constexpr auto marks_of_hopper = std::to_array<std::string_view>({"sm90_", "variant/", "order/", "_wide/", "/64x256_"});

/// Each large case takes a second or more to check, and most take a kernel of their own. Those that begin so are kept.
constexpr auto carried_large_cases = std::to_array<std::string_view>({
    "large/4096x4096x4096",
    "large/128x128x32768_normal",
    "large/4097x4095x1027",
    "large/70000_odd_batches",
    "large/past_2_to_the_31/",
    "large/fp8/128x128_4096x4096x4096_normal",
    "large/int8/raw_4097x2111x300",
    "large/mixed/int4_16x2560x8192_normal",
    "large/mixed/nvfp4_2048x4096x4096_normal",
    "large/fp32/4096x4096x4096",
    "large/sparse/bf16/4096x4096x4096_normal",
    "large/grouped/rows/empty_experts_normal",
    "large/grouped/k/4096_groups",
    "large/grouped/floats/",
    "large/grouped/list/600_groups_normal",
    "large/moe/bf16_1024",
    "large/moe/mxfp4_64",
});

bool is_carried(std::string_view name) {
  if (name.starts_with(large_prefix))
    return std::ranges::any_of(carried_large_cases, [&](std::string_view start) { return name.starts_with(start); });
  return std::ranges::none_of(marks_of_hopper, [&](std::string_view mark) { return name.find(mark) != name.npos; });
}

bool needs_clusters(const GemmChoices& choices) {
  return choices.cluster.value_or(ClusterShape{}) != ClusterShape{} || choices.reduction == Reduction::cluster;
}

bool has_bf16(const GpuDescription& gpu) { return can_compute(on_gpu({.input = bf16}, {}, gpu)); }

/// Such a global scale is refused beside fp16.
void suit_to_fp16(const std::optional<Format>& format, ScaleStorage& scales) {
  if (format && fills_more_than_fp16(*format)) scales.global_scale = false;
}

/// Whether it had any.
bool replace_bf16_inputs(GemmCase& test) {
  bool replaced = false;
  for (const auto& [type, format] : {std::pair(&test.a_type, &test.a_format), {&test.b_type, &test.b_format}}) {
    if (*format || (*type != bf16 && *type != DType::planar_bf16)) continue;
    *type = *type == bf16 ? fp16 : DType::planar_fp16;
    replaced = true;
  }
  if (!replaced) return false;
  suit_to_fp16(test.a_format, test.a_scales);
  suit_to_fp16(test.b_format, test.b_scales);
  return true;
}

bool has_tile(const GemmProblem& problem, const GemmChoices& choices, GroupForm form, const GpuDescription& gpu) {
  for (const GemmTile& tile : problem.tiles()) {
    for (const bool swapped : {false, true}) {
      GemmConfig config = (swapped ? problem.swapped() : problem).config(tile, swapped, choices.fast_accumulate);
      config.group_form = form;
      if (admits(choices, problem, tile, swapped) && fits(config, gpu) && (!config.grouped() || serves_groups(config)))
        return true;
    }
  }
  return false;
}

/// Changes the case, or returns false if it does not apply.
bool carry_over(GemmCase& test, const GpuDescription& gpu, GroupForm form = GroupForm::none) {
  GemmChoices& choices = test.choices;
  if (!is_carried(test.name) || needs_clusters(choices)) return false;
  const bool is_large = test.name.starts_with(large_prefix);
  test.name.insert(is_large ? large_prefix.size() : 0, "portable/");
  if (!has_bf16(gpu) && replace_bf16_inputs(test)) test.name += "_in_fp16";
  const bool has_others = gpu.is_hopper() || gpu.is_gated();
  choices.kernel = has_others ? std::optional(std::string(portable_kernel_name)) : std::nullopt;
  if (choices.loader == Loader::tma) choices.loader.reset();

  GemmCase product = test;
  if (form != GroupForm::none) product.m = product.n = product.k = 256;  // Groups have sizes of their own.
  const GemmProblem problem =
      with_each_precision(on_gpu(case_problem(product, gpu).problem, choices, gpu), choices).front();
  if (!can_compute(problem)) return false;
  if (choices.tile && !has_tile(problem, choices, form, gpu)) choices.tile.reset();
  return true;
}

/// Whether its queries were bf16. An 8-bit cache or result keeps its type.
bool replace_bf16_queries(AttentionCase& test) {
  if (test.type != bf16) return false;
  test.type = fp16;
  if (test.kv_type == bf16) test.kv_type = fp16;
  if (test.out_type == bf16) test.out_type = fp16;
  return true;
}

bool carry_over(AttentionCase& test, const GpuDescription& gpu) {
  constexpr std::uint64_t hoppers_sample = 4;  // One case in so many.
  if (gpu.is_hopper()) {
    // The seed comes from the name, so the sample stays the same when other cases come and go.
    if (random_bits(test.seed, 0) % hoppers_sample != 0) return false;
    test.options.kernel = portable_kernel_name;
  }
  test.name.insert(test.name.starts_with(large_prefix) ? large_prefix.size() : 0, "portable/");
  if (!can_attend(bf16, gpu.target()) && replace_bf16_queries(test)) test.name += "_in_fp16";
  return can_attend(test.type, gpu.target());
}

template <class Case>
std::vector<Case> with_carried(const GpuDescription& gpu, std::vector<Case> hoppers, const auto& carry) {
  std::vector<Case> cases = gpu.is_hopper() ? hoppers : std::vector<Case>();
  for (Case& test : hoppers) {
    if (carry(test)) cases.push_back(std::move(test));
  }
  return cases;
}

}  // namespace

GpuDescription selftest_gpu(Device device) {
  try {
    if (const std::shared_ptr<Driver> driver = driver_for(device)) return driver->gpu();
  } catch (const Unavailable&) {
    return describe_target("H100");  // Its cases can still be listed, and each that is run gives the reason.
  }
  return describe_target("H100");
}

std::vector<GemmCase> cases_for(const GpuDescription& gpu, std::vector<GemmCase> hoppers) {
  return with_carried(gpu, std::move(hoppers), [&](GemmCase& test) { return carry_over(test, gpu); });
}

std::vector<GroupedCase> cases_for(const GpuDescription& gpu, std::vector<GroupedCase> hoppers) {
  return with_carried(gpu, std::move(hoppers), [&](GroupedCase& test) {
    return carry_over(test.whole, gpu, test.listed.empty() ? GroupForm::shifted : GroupForm::listed);
  });
}

std::vector<AttentionCase> cases_for(const GpuDescription& gpu, std::vector<AttentionCase> hoppers) {
  return with_carried(gpu, std::move(hoppers), [&](AttentionCase& test) { return carry_over(test, gpu); });
}

std::vector<MoeCase> cases_for(const GpuDescription& gpu, std::vector<MoeCase> hoppers) {
  if (gpu.is_hopper()) return hoppers;
  return with_carried(gpu, std::move(hoppers), [&](MoeCase& test) {
    if (!is_carried(test.name)) return false;
    if (gpu.is_gated()) test.options.kernel = portable_kernel_name;
    if (test.type == bf16 && !has_bf16(gpu)) {
      test.type = fp16;
      test.name += "_in_fp16";
      suit_to_fp16(test.format, test.scales);
    }
    return true;
  });
}

}  // namespace tilery
