#include "plan/grouped_kernels.h"

#include <algorithm>
#include <array>
#include <bit>

#include "groups/copy_params.h"
#include "plan/entry_point.h"
#include "plan/pairwise_cover.h"
#include "plan/portable_kernels.h"
#include "plan/sm100_kernels.h"
#include "plan/sm120_kernels.h"

namespace tilery {
namespace {

using enum Consumers;

constexpr auto tiles_for_16_bits = std::to_array<GroupTile>({
    {{single, 64, 32}, true, 2},
    {{pingpong, 64, 128}, false, 32},
    {{pingpong, 128, 128}, false, 128, 128},
    {{cooperative, 128, 256}, false},
});

constexpr auto tiles_for_8_bits = std::to_array<GroupTile>({
    {{single, 64, 32}, true, 2},
    {{pingpong, 64, 128}, false, 16},
    {{cooperative, 128, 128}, false, 128, 128},
    {{cooperative, 128, 256}, false},
});

constexpr auto tiles_for_decoding = std::to_array<GroupTile>({
    {{cooperative, 256, 16}, true, 3},
    {{cooperative, 256, 32}, true, 20},
    {{cooperative, 256, 64}, true, 48},
    {{cooperative, 128, 128}, true},
});

constexpr auto tiles_for_planes = std::to_array<GroupTile>({
    {{single, 64, 64}, false, 64},
    {{cooperative, 128, 128}, false},
});

constexpr auto tiles_for_cores = std::to_array<GroupTile>({
    {{single, 64, 64}, false, 192},
    {{cooperative, 256, 64}, false},
});

constexpr GemmTile of_tcgen05(int ctas, int columns) {
  return {.consumers = cooperative, .m = Sm100Layout::lanes, .n = columns, .mma_ctas = ctas};
}

/// Block scales rule out the narrowest, and promotion the widest.
constexpr auto tiles_for_tcgen05 = std::to_array<GroupTile>({
    {of_tcgen05(1, 32), true, 16},
    {of_tcgen05(1, 64), true, 40},
    {of_tcgen05(1, 128), false, 128},
    {of_tcgen05(2, 128), false, 128, 128},
    {of_tcgen05(2, 256), false},
});

constexpr auto tiles_for_decoding_on_tcgen05 = std::to_array<GroupTile>({
    {of_tcgen05(1, 16), true, 8},
    {of_tcgen05(1, 64), true, 48},
    {of_tcgen05(1, 128), true, 96},
    {of_tcgen05(2, 128), true},
});

constexpr auto tiles_for_sm120 = std::to_array<GroupTile>({
    {sm120_tile(pingpong, 64, 32), true, 16},
    {sm120_tile(pingpong, 64, 128), false, 192},
    {sm120_tile(cooperative, 128, 128), false},
});

constexpr bool suits_the_table(const GroupTile& of) { return std::has_single_bit<unsigned>(of.tile.m * of.tile.n); }
static_assert(std::ranges::all_of(tiles_for_16_bits, suits_the_table) &&
              std::ranges::all_of(tiles_for_8_bits, suits_the_table) &&
              std::ranges::all_of(tiles_for_planes, suits_the_table) &&
              std::ranges::all_of(tiles_for_cores, suits_the_table) &&
              std::ranges::all_of(tiles_for_decoding, suits_the_table) &&
              std::ranges::all_of(tiles_for_tcgen05, suits_the_table) &&
              std::ranges::all_of(tiles_for_sm120, suits_the_table) &&
              std::ranges::all_of(tiles_for_decoding_on_tcgen05, suits_the_table));

/// The ways in which a kernel with no activation can be varied.
void add_variants(std::vector<GemmConfig>& configs, GemmConfig c) {
  const Activation own = c.activation;
  const auto add_forms = [&] {
    for (const GroupForm group_form : {GroupForm::none, GroupForm::shifted, GroupForm::trimmed, GroupForm::listed}) {
      c.group_form = group_form;
      for (const bool gathers : {false, true}) {
        c.gathers = gathers;
        if (c.grouped() ? serves_groups(c) : is_gated(c.activation) && !gathers) configs.push_back(c);
      }
    }
  };
  add_forms();
  if (own != Activation::none) return;
  for (const Activation activation : {Activation::swiglu, Activation::clamped_swiglu}) {
    c.activation = activation;
    for (const bool rows : {false, true}) {
      c.gates_rows = rows;
      if (can_gate(c)) add_forms();
    }
  }
}

}  // namespace

std::span<const GroupTile> group_tiles_for(const GemmConfig& c) {
  if (c.portable) return portable_group_tiles(c);
  if (c.is_tcgen05())
    return c.decodes() ? std::span<const GroupTile>(tiles_for_decoding_on_tcgen05) : tiles_for_tcgen05;
  if (c.is_sm120()) return tiles_for_sm120;
  if (c.decodes()) return tiles_for_decoding;
  if (c.uses_cores()) return tiles_for_cores;
  if (c.has_planes()) return tiles_for_planes;
  return size_bytes(c.input) != 2 || c.complex ? std::span<const GroupTile>(tiles_for_8_bits) : tiles_for_16_bits;
}

bool serves_groups(const GemmConfig& c) {
  const auto is_its = [&](const GroupTile& of) {
    return of.tile.consumers == c.consumers && of.tile.m == c.tile_m && of.tile.n == c.tile_n &&
           std::max(of.tile.mma_ctas, 1) == c.blackwell.ctas;
  };
  const bool is_trimmed = c.group_form == GroupForm::trimmed;
  if (c.is_tcgen05() && (is_trimmed || !is_sm100_kernel(c))) return false;
  if (c.is_sm120() && ((is_trimmed && Sm120Layout{c}.has_narrow_mma()) || !is_sm120_kernel(c))) return false;
  if (c.result_scale != fp32) return false;
  if (c.input == fp64 && c.group_form != GroupForm::listed) return false;
  if ((c.loader != Loader::tma && !c.portable) || is_fp8(c.output) || std::ranges::none_of(group_tiles_for(c), is_its))
    return false;
  if (is_trimmed && (!c.a_k_major || !c.b_k_major || c.decodes() || c.has_planes() || c.complex)) return false;
  return !c.gathers || (c.group_form == GroupForm::shifted && size_bytes(c.b_input) == 2 && c.a_k_major &&
                        c.output == c.input && is_gated(c.activation) && c.gates_rows == c.decodes());
}

KernelSource group_job_source(GroupJob job) {
  switch (job) {
    case GroupJob::tabulate:
      return entry_point("tilery_tabulate", "groups/tabulate.cuh", "TabulateParams", most_cta_threads, "tabulate");
    case GroupJob::upload:
      return entry_point("tilery_upload", "groups/describe.cuh", "UploadParams", UploadParams::threads, "upload");
    case GroupJob::describe:
      return entry_point("tilery_describe", "groups/describe.cuh", "DescribeParams", DescribeParams::threads,
                         "describe");
    case GroupJob::route:
      return entry_point("tilery_route", "groups/route.cuh", "RouteParams", most_cta_threads, "route");
    case GroupJob::combine_bf16:
    case GroupJob::combine_fp16: break;
  }
  const DType type = job == GroupJob::combine_bf16 ? bf16 : fp16;
  return entry_point(concat("tilery_combine_", type), "groups/combine.cuh", "CombineParams", CombineParams::threads,
                     concat("combine<DType::", type, '>'));
}

KernelSource describe_source(int target) {
  KernelSource source = entry_point(concat("tilery_describe_on_sm", target), "groups/describe.cuh", "DescribeParams",
                                    DescribeParams::threads, "describe");
  source.text.insert(0, concat("#define TILERY_TARGET ", target, '\n'));
  source.arch = concat("sm_", target, 'a');
  return source;
}

KernelSource copy_groups_source(RepackKernel kernel) {
  const char* const job = kernel.splits ? "split" : kernel.element_bytes == 2 ? "parts" : "floats";
  return entry_point(concat("tilery_copy_groups_", job), "groups/copy.cuh", "CopyGroupsParams", RepackParams::threads,
                     concat("copy_groups<", kernel.element_bytes, ", ", std::boolalpha, kernel.splits, '>'),
                     CopyGroupsParams::resident_ctas);
}

std::vector<GemmConfig> shared_float_configs(Coverage coverage) {
  std::vector<GemmConfig> configs;
  for (GemmConfig c : listed_float_configs(Coverage::whole)) {
    for (const GroupForm form : {GroupForm::shifted, GroupForm::trimmed}) {
      c.group_form = form;
      if (serves_groups(c)) configs.push_back(c);
    }
  }
  if (coverage == Coverage::whole) return configs;
  return one_of_each(configs, [](const GemmConfig& c) { return c.group_form; });
}

std::vector<GemmConfig> blackwell_group_configs(std::span<const GemmConfig> dense) {
  std::vector<GemmConfig> configs;
  for (GemmConfig c : dense) {
    const auto add = [&](GroupForm form, bool gathers) {
      c.group_form = form;
      c.gathers = gathers;
      if (!c.sparse && serves_groups(c)) configs.push_back(c);
    };
    add(GroupForm::listed, /*gathers=*/false);
    for (const bool gathers : {false, true}) add(GroupForm::shifted, gathers);
    add(GroupForm::trimmed, /*gathers=*/false);
  }
  return configs;
}

std::vector<KernelSource> grouped_and_gated_sources(std::span<const GemmConfig> plain, Coverage coverage) {
  std::vector<GemmConfig> configs;
  for (const GemmConfig& config : plain) add_variants(configs, config);
  if (coverage == Coverage::pairwise) {
    // What these add to a kernel is its loaders' roles and its epilogue, and so only that is paired with its registers.
    configs = pairwise_cover(configs, [](const GemmConfig& c) {
      const auto number = [](auto... values) { return std::array{static_cast<int>(values)...}; };
      const int registers = c.accumulators() / 128 << 3 | static_cast<int>(c.consumer_groups() > 2) << 2 |
                            static_cast<int>(c.promotes) << 1 | static_cast<int>(c.decodes());
      return number(registers, static_cast<int>(c.group_form) << 1 | static_cast<int>(c.gathers),
                    is_gated(c.activation) ? static_cast<int>(c.activation) << 1 | static_cast<int>(c.gates_rows) : 0);
    });
  }
  std::vector<KernelSource> sources;
  for (int job = 0; job <= static_cast<int>(GroupJob::combine_fp16); ++job)
    sources.push_back(group_job_source(static_cast<GroupJob>(job)));
  for (const RepackKernel copy : {RepackKernel{2}, RepackKernel{4}, RepackKernel{.element_bytes = 4, .splits = true}})
    sources.push_back(copy_groups_source(copy));
  for (const GemmConfig& config : configs) sources.push_back(gemm_source(config));
  return sources;
}

}  // namespace tilery
