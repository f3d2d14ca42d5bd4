#include "plan/catalogue.h"

#include <algorithm>
#include <iterator>
#include <tuple>

#include "plan/attention_kernels.h"
#include "plan/blackwell_catalogue.h"
#include "plan/convert_kernels.h"
#include "plan/decoding_kernels.h"
#include "plan/gemm_kernels.h"
#include "plan/gemm_precision.h"
#include "plan/grouped_kernels.h"
#include "plan/pairwise_cover.h"
#include "plan/portable_catalogue.h"
#include "plan/sparse_kernels.h"
#include "plan/targets.h"

namespace tilery {
namespace {

constexpr std::array outputs{bf16, fp16, fp32};
constexpr std::size_t activations = 4;

/// A tile's place decides its kernels in the cover, and so the names of selftest cases. Widths of whole panels come
/// first, and keep their places when another width is added.
std::vector<GemmTile> tiles_in_cover_order() {
  std::vector<GemmTile> tiles;
  for (const bool whole_panels : {true, false}) {
    for (const GemmTile& tile : sm90_tiles) {
      if ((tile.n % GemmConfig::panel_rows == 0) == whole_panels) tiles.push_back(tile);
    }
  }
  return tiles;
}

/// Those with 16-bit inputs, and a result of 16 bits or more.
std::vector<GemmConfig> wide_configs(Coverage coverage) {
  constexpr std::array inputs{bf16, fp16};
  constexpr std::size_t flag_sets = 8;  // The input type and the two layouts.
  const std::vector<GemmTile> tiles = tiles_in_cover_order();
  std::vector<GemmConfig> configs;
  for (std::size_t tile = 0; tile < tiles.size(); ++tile) {
    for (std::size_t activation = 0; activation < activations; ++activation) {
      // Sets of flags and their complements give each tile both values of every flag; the rotation mixes the rest.
      const std::size_t rotated = tile + activation / 2 * 3;
      const std::size_t covering =
          (tile + activation) % outputs.size() * flag_sets + (activation % 2 == 0 ? rotated : ~rotated) % flag_sets;
      const Loader covering_loader =
          activation == (tile + tile / activations) % activations ? Loader::cp_async : Loader::tma;
      for (std::size_t rest = 0; rest < outputs.size() * flag_sets; ++rest) {
        for (const Loader loader : {Loader::tma, Loader::cp_async}) {
          if (coverage == Coverage::pairwise && (rest != covering || loader != covering_loader)) continue;
          configs.push_back({.consumers = tiles[tile].consumers,
                             .tile_m = tiles[tile].m,
                             .tile_n = tiles[tile].n,
                             .input = inputs[rest % flag_sets / 4],
                             .output = outputs[rest / flag_sets],
                             .a_k_major = (rest & 2) == 0,
                             .b_k_major = (rest & 1) == 0,
                             .activation = static_cast<Activation>(activation),
                             .loader = loader});
        }
      }
    }
  }
  return configs;
}

/// Those with 8-bit inputs or an FP8 result.
std::vector<GemmConfig> narrow_configs(Coverage coverage) {
  using enum DType;
  std::vector<GemmConfig> inputs;
  for (const auto& [a, b] : {std::pair(e4m3, e4m3), {e4m3, e5m2}, {e5m2, e4m3}, {e5m2, e5m2}, {int8, int8}}) {
    for (const auto& [scales, promotes] : {std::pair(Scales::at_end, false),
                                           {Scales::at_end, true},
                                           {Scales::wide_blocks, true},
                                           {Scales::every_column, true}}) {
      if (a == int8 && scales == Scales::at_end && promotes) continue;
      inputs.push_back(
          {.input = a, .a_k_major = true, .b_k_major = true, .b_input = b, .scales = scales, .promotes = promotes});
    }
  }
  inputs.push_back({.input = int8, .a_k_major = true, .b_k_major = true});
  for (int flags = 0; flags < 16; ++flags) {
    inputs.push_back({.input = (flags & 8) == 0 ? bf16 : fp16,
                      .a_k_major = (flags & 4) == 0,
                      .b_k_major = (flags & 2) == 0,
                      .loader = static_cast<Loader>(flags & 1)});
  }

  std::vector<GemmConfig> configs;
  for (GemmConfig c : inputs) {
    const bool raw = c.input == int8 && c.scales == Scales::none;
    for (const DType output : {bf16, fp16, fp32, e4m3, e5m2, int32}) {
      if (raw != (output == int32) || (size_bytes(c.input) > 1 && !is_fp8(output))) continue;
      c.output = output;
      for (const GemmTile& tile : sm90_tiles_for(c.input, output)) {
        std::tie(c.consumers, c.tile_m, c.tile_n) = std::tie(tile.consumers, tile.m, tile.n);
        for (std::size_t activation = 0; activation < (raw ? 1 : activations); ++activation) {
          c.activation = static_cast<Activation>(activation);
          configs.push_back(c);
        }
      }
    }
  }
  if (coverage == Coverage::whole) return configs;
  return pairwise_cover(configs, [](const GemmConfig& c) {
    const auto number = [](auto... values) { return std::array{static_cast<int>(values)...}; };
    return number(c.tile_m << 20 | c.tile_n << 10 | c.tile_k() | static_cast<int>(c.consumers), c.input, c.b_input,
                  static_cast<int>(c.scales) * 2 + (c.promotes ? 1 : 0), c.output, c.activation, c.a_k_major,
                  c.b_k_major, c.loader);
  });
}

std::vector<GemmConfig> sm90_configs(Coverage coverage) {
  std::vector<GemmConfig> configs = wide_configs(coverage);
  std::ranges::copy(narrow_configs(coverage), std::back_inserter(configs));
  return configs;
}

/// Gives it operands for which the planner takes this kernel.
void add_blocks(GemmVariant& variant, const GemmConfig& c) {
  constexpr BlockShape row{.rows = 1};
  constexpr BlockShape row_block{.rows = 1, .columns = 128};
  if (c.scales != Scales::none) {
    variant.a_block = c.scales == Scales::at_end ? row : row_block;
    variant.b_block = c.scales == Scales::wide_blocks ? BlockShape{.rows = 128, .columns = 128} : variant.a_block;
  }
  if (is_fp8(c.output)) variant.d_block = c.output == DType::e4m3 ? row_block : BlockShape{};
}

/// Those that multiply nothing, but for the ones that serve groups.
std::vector<KernelSource> helper_sources(Coverage coverage) {
  std::vector<KernelSource> sources{repack_source({1}),
                                    repack_source({2}),
                                    repack_source({4}),
                                    repack_source({8}),
                                    repack_source({.element_bytes = 4, .splits = true}),
                                    repack_source({.element_bytes = 2, .complex = true}),
                                    sum_parts_source({DType::int32, Activation::none})};
  for (const DType output : outputs) {
    if (coverage == Coverage::whole || output == fp32)
      sources.push_back(sum_parts_source({.output = output, .activation = Activation::none, .complex = true}));
  }
  for (const SparseJob job : {SparseJob::check, SparseJob::compress, SparseJob::expand}) {
    for (const int element_bytes : {1, 2}) sources.push_back(sparse_job_source(job, element_bytes));
  }
  for (std::size_t activation = 0; activation < activations; ++activation) {
    for (const DType output : outputs) {
      if (coverage == Coverage::whole || output == outputs[activation % outputs.size()])
        sources.push_back(sum_parts_source({output, static_cast<Activation>(activation)}));
    }
    if (coverage == Coverage::whole || static_cast<Activation>(activation) == Activation::gelu)
      sources.push_back(sum_parts_source({fp64, static_cast<Activation>(activation)}));
  }
  for (const RecordKernel kernel : all_record_kernels()) sources.push_back(record_source(kernel));
  for (const ConvertConfig& config : convert_configs(coverage)) sources.push_back(convert_source(config));
  return sources;
}

}  // namespace

std::vector<GemmVariant> gemm_variants(Coverage coverage) {
  std::vector<GemmVariant> variants;
  for (const GemmConfig& c : sm90_configs(coverage)) {
    variants.push_back({.kernel = std::string(kernel_name(c.consumers)),
                        .tile = {.m = c.tile_m, .n = c.tile_n, .k = c.tile_k()},
                        .input = c.input,
                        .output = c.output,
                        .a_k_major = c.a_k_major,
                        .b_k_major = c.b_k_major,
                        .activation = c.activation,
                        .loader = c.loader,
                        .b_input = c.b_input,
                        .fast_accumulate = c.scales == Scales::at_end && !c.promotes});
    add_blocks(variants.back(), c);
  }
  return variants;
}

std::vector<GemmConfig> float_configs(Coverage coverage) {
  std::vector<GemmConfig> configs;
  for (GemmProblem problem : every_precision({.input = fp32})) {
    for (const GemmTile& tile : problem.tiles()) {
      for (const DType output : {fp32, bf16, fp16}) {
        for (int activation = 0; activation <= static_cast<int>(Activation::clamped_swiglu); ++activation) {
          problem.output = output;
          problem.activation = static_cast<Activation>(activation);
          const GemmConfig config = problem.config(tile, /*is_swapped=*/false, /*fast_accumulate=*/false);
          if (!is_gated(config.activation) || can_gate(config)) configs.push_back(config);
        }
      }
    }
  }
  if (coverage == Coverage::whole) return configs;
  // They share their epilogues with the others, so the cover is of ways and tiles, and the rest take turns.
  std::vector<GemmConfig> cover;
  const auto way = [](const GemmConfig& c) {
    return std::tuple(c.precision, c.promotion_interval, c.consumers, c.tile_m, c.tile_n);
  };
  for (auto first = configs.begin(); first != configs.end();) {
    const auto last = std::find_if(first, configs.end(), [&](const GemmConfig& c) { return way(c) != way(*first); });
    const bool is_usual = !first->has_planes() || first->promotion_interval == plane_step_k;
    const bool is_largest = first->tile_n == sm90_tiles_for_planes[0].n && first->precision == Precision::bf16x8;
    if (is_usual || is_largest) cover.push_back(first[std::ssize(cover) * 7 % (last - first)]);
    first = last;
  }
  return cover;
}

std::vector<GemmConfig> complex_configs(Coverage coverage) {
  std::vector<GemmProblem> problems = every_precision({.input = fp32, .expanded = Side::b});
  for (const DType part : {bf16, fp16}) problems.push_back({.input = part, .expanded = Side::b});
  std::vector<GemmConfig> configs;
  for (GemmProblem problem : problems) {
    for (const GemmTile& tile : problem.tiles()) {
      for (const DType output : outputs) {
        problem.output = output;
        configs.push_back(problem.config(tile, /*is_swapped=*/false, /*fast_accumulate=*/false));
      }
    }
  }
  if (coverage == Coverage::whole) return configs;
  // Only their epilogue is their own.
  return one_of_each(
      configs, [](const GemmConfig& c) { return std::tuple(c.consumers, c.tile_m, c.tile_n, c.adds_each_step()); });
}

std::vector<GemmConfig> listed_float_configs(Coverage coverage) {
  std::vector<GemmConfig> configs = float_configs(Coverage::whole);
  std::ranges::copy(complex_configs(Coverage::whole), std::back_inserter(configs));
  for (GemmConfig& config : configs) config.group_form = GroupForm::listed;
  std::erase_if(configs, [](const GemmConfig& c) { return !serves_groups(c); });
  if (coverage == Coverage::whole) return configs;
  return one_of_each(
      configs, [](const GemmConfig& c) { return std::tuple(c.tile_m, c.tile_n, c.has_planes(), c.uses_cores()); });
}

std::vector<KernelSource> catalogue(Coverage coverage) {
  std::vector<KernelSource> sources = helper_sources(coverage);
  std::vector<GemmConfig> configs = sm90_configs(coverage);
  std::ranges::copy(decoding_configs(coverage), std::back_inserter(configs));
  for (const GemmConfig& config : configs) sources.push_back(gemm_source(config));
  std::ranges::copy(grouped_and_gated_sources(configs, coverage), std::back_inserter(sources));
  for (const auto family :
       {float_configs, complex_configs, listed_float_configs, shared_float_configs, sparse_configs}) {
    for (const GemmConfig& config : family(coverage)) sources.push_back(gemm_source(config));
  }
  std::ranges::copy(attention_sources(coverage, describe_target("sm_90a")), std::back_inserter(sources));
  return sources;
}

std::vector<KernelSource> catalogue(Coverage coverage, const GpuDescription& gpu) {
  require_kernels_for(gpu, "gemm");
  std::vector<KernelSource> sources = gpu.is_hopper() ? catalogue(coverage) : helper_sources(coverage);
  if (!gpu.is_hopper()) std::ranges::copy(grouped_and_gated_sources({}, coverage), std::back_inserter(sources));
  if (!gpu.is_hopper()) std::ranges::copy(attention_sources(coverage, gpu), std::back_inserter(sources));
  for (const GemmConfig& config : portable_configs(coverage, gpu)) sources.push_back(gemm_source(config));
  for (const GemmConfig& config : blackwell_configs(coverage, gpu)) sources.push_back(gemm_source(config));
  std::ranges::copy(blackwell_helper_sources(gpu), std::back_inserter(sources));
  return sources;
}

}  // namespace tilery
