#include "ops/quantize_launch.h"

#include <algorithm>
#include <bit>

#include "convert/interleaved.h"
#include "plan/convert_kernels.h"

namespace tilery {
namespace {

constexpr u32 thread_runs = ConvertConfig::thread_runs;
constexpr u32 usual_threads = ConvertConfig::usual_threads;

/// Whether each row is dense and starts at a multiple of so many bytes.
bool has_aligned_rows(const TensorView& view, int bytes) {
  auto offsets = reinterpret_cast<std::uintptr_t>(view.data);
  for (int axis = 0; axis < view.rank() - 1; ++axis)
    offsets |= view.shape[axis] > 1 ? view.strides[axis] * size_bytes(view.dtype) : 0;
  return view.strides[-1] == 1 && offsets % bytes == 0;
}

/// A team of more than a warp is a CTA, so that it can use the CTA's barrier.
u32 team_of_at_least(u32 threads) {
  return threads <= warp_threads ? std::bit_ceil(threads) : round_up<u32>(threads, warp_threads);
}

class Launcher {
 public:
  explicit Launcher(const QuantizeOperands& operands) : operands_(operands), values_(operands.values) {
    ConvertParams& p = common_;
    for (int axis = -3; axis >= -values_.rank(); --axis) {
      matrices_ *= values_.shape[axis];
      if (values_.shape[axis] > 1) p.batch.sizes[p.batch.axes++] = Divider(static_cast<u32>(values_.shape[axis]));
    }
    const Scaling& scaling = operands.scaling;
    p.rows = static_cast<u32>(values_.shape[-2]);
    p.columns = static_cast<u32>(values_.shape[-1]);
    p.values = strided(values_);
    p.codes = strided(operands.codes);
    p.scales = strided(scaling.scales);
    if (scaling.zeros) p.zeros = strided(*scaling.zeros);
    if (scaling.global_scale) p.global_scale = static_cast<const float*>(scaling.global_scale->data);
    if (scaling.group_index) p.group_index = strided(*scaling.group_index);
    p.last_block_across = static_cast<u32>(scaling.scales.shape[-1] - 1);
    p.scales_are_interleaved = scaling.layout == ScaleLayout::interleaved;
    p.recipe = operands.recipe.value_or(numbers::ScaleRecipe{.type = scaling.scales.dtype});
    set_block(p, scaling.block);
  }

  [[nodiscard]] ConvertLaunch measure_global_scale(const GpuDescription& gpu) const {
    ConvertParams p = common_;
    p.scales = {.data = static_cast<char*>(operands_.scaling.global_scale->data)};
    p.global_scale = nullptr;
    p.recipe = *operands_.global_recipe;
    set_block(p, {});
    return measure(p, /*spans_batch=*/true, gpu);
  }

  [[nodiscard]] ConvertLaunch measure_scales(const GpuDescription& gpu) const {
    return measure(common_, operands_.one_scale, gpu);
  }

  /// With scales that are in memory.
  [[nodiscard]] ConvertLaunch convert(Conversion conversion) const {
    ConvertLaunch launch = begin(conversion, DType::uint8, common_);
    const u32 team = launch.config.wide ? 1 : launch.config.codes_per_byte();
    cut(launch, thread_runs, team * launch.config.run_columns(), team, team);
    return launch;
  }

  /// The values are the new scales.
  [[nodiscard]] ConvertLaunch convert_scales(ScaleLayout layout) const {
    ConvertLaunch launch{.config = convert_scales_config, .params = common_};
    launch.params.values_are_interleaved = layout == ScaleLayout::interleaved;
    cut(launch, interleaved::tile_rows, interleaved::tile_columns, interleaved::tile_rows, interleaved::tile_columns);
    return launch;
  }

  /// Scales and codes in one pass, if a team can hold a block.
  [[nodiscard]] std::optional<ConvertLaunch> fused() const {
    const DType scale = common_.recipe.type;
    ConvertLaunch launch = begin(Conversion::quantize_blocks, scale, common_);
    if (!launch.config.wide || values_.empty() || operands_.one_scale) return std::nullopt;
    if (common_.global_scale != nullptr && !numbers::takes_global_scale(scale)) return std::nullopt;

    const u32 rows = common_.block_rows.divisor();
    const u32 columns = common_.block_columns.divisor();
    const u32 runs = columns / launch.config.run_columns();
    if (rows == 1 && runs <= warp_threads) {
      launch.config.conversion = Conversion::quantize_strips;
      cut(launch, thread_runs, columns, std::bit_ceil(runs), std::bit_ceil(runs));
      return launch;
    }
    const u32 row_step = rows > 1 ? ceil_div(rows, thread_runs) : 0;
    const u64 threads = rows > 1 ? u64{runs} * row_step : ceil_div(runs, thread_runs);
    if (threads > launch.config.most_threads()) return std::nullopt;
    const u32 team = team_of_at_least(threads);
    launch.params.row_step = row_step;
    launch.params.column_step = rows > 1 ? 0 : team * launch.config.run_columns();
    cut(launch, rows, columns, team, rows > 1 ? runs : team);
    return launch;
  }

 private:
  [[nodiscard]] StridedMatrices strided(const TensorView& view) const {
    const auto stride_bytes = [&](int axis) {
      return view.shape[axis] > 1 && !view.empty() ? view.strides[axis] * size_bytes(view.dtype) : 0;
    };
    StridedMatrices result{static_cast<char*>(view.data), stride_bytes(-2), stride_bytes(-1), {}};
    int kept = 0;
    for (int axis = -3; axis >= -view.rank(); --axis) {
      if (values_.shape[axis] > 1) result.batch_stride_bytes[kept++] = stride_bytes(axis);
    }
    return result;
  }

  static void set_block(ConvertParams& p, BlockShape block) {
    p.block_rows = Divider(std::clamp<u32>(p.rows, 1, block.rows));
    p.block_columns = Divider(std::clamp<u32>(p.columns, 1, block.columns));
  }

  /// Runs are wide if the tensors allow it.
  [[nodiscard]] ConvertLaunch begin(Conversion conversion, DType scale, const ConvertParams& p) const {
    const bool has_codes = conversion != Conversion::measure;
    ConvertConfig config{conversion, values_.dtype, has_codes ? operands_.codes.dtype : DType::uint8, scale, true};
    const int run = config.run_columns();
    config.wide = p.group_index.data == nullptr && p.columns % run == 0 && p.block_columns.divisor() % run == 0 &&
                  has_aligned_rows(values_, ConvertConfig::vector_bytes) &&
                  (!has_codes || has_aligned_rows(operands_.codes, run / config.codes_per_byte()));
    return {.config = config, .params = p};
  }

  /// Gives each patch a team.
  void cut(ConvertLaunch& launch, u32 patch_rows, u32 patch_columns, u32 team, u32 runs_across) const {
    ConvertParams& p = launch.params;
    p.patch_rows = patch_rows;
    p.patch_columns = patch_columns;
    p.patches_down = Divider(std::max(ceil_div(p.rows, patch_rows), 1U));
    p.patches_across = Divider(std::max(ceil_div(p.columns, patch_columns), 1U));
    p.runs_across = Divider(runs_across);
    p.team_threads = Divider(team);
    p.cta_teams = team > warp_threads ? 1 : usual_threads / team;
    set_teams(launch, matrices_ * p.patches_down.divisor() * p.patches_across.divisor());
  }

  static void set_teams(ConvertLaunch& launch, u64 teams) {
    ConvertParams& p = launch.params;
    p.teams = teams;
    launch.shape = {.ctas = static_cast<unsigned>(ceil_div<u64>(teams, p.cta_teams)),
                    .threads = p.cta_teams * p.team_threads.divisor()};
  }

  [[nodiscard]] ConvertLaunch measure(const ConvertParams& params, bool spans_batch, const GpuDescription& gpu) const {
    constexpr u64 ctas_per_sm = 8;
    ConvertLaunch launch = begin(Conversion::measure, DType::uint8, params);
    ConvertParams& p = launch.params;
    const u32 runs_across = p.block_columns.divisor() / launch.config.run_columns();
    p.block_runs = values_.empty() ? 0 : u64{runs_across} * p.block_rows.divisor() * (spans_batch ? matrices_ : 1);
    const u64 useful_threads = std::max<u64>(ceil_div<u64>(p.block_runs, thread_runs), 1);
    const u32 team = team_of_at_least(std::min<u64>(useful_threads, usual_threads));
    cut(launch, p.block_rows.divisor(), p.block_columns.divisor(), team, runs_across);

    const u64 blocks = spans_batch ? 1 : p.teams;
    const u64 most_ctas = std::min<u64>(ctas_per_sm * gpu.sm_count, Driver::counter_count);
    const u64 shares = std::clamp<u64>(most_ctas / blocks, 1, ceil_div<u64>(useful_threads, team));
    p.shares = Divider(shares);
    launch.counters = shares > 1 ? static_cast<int>(2 * blocks) : 0;
    set_teams(launch, blocks * shares);
    return launch;
  }

  const QuantizeOperands& operands_;
  const TensorView& values_;
  u64 matrices_ = 1;
  ConvertParams common_{};
};

}  // namespace

std::vector<ConvertLaunch> quantize_launches(const QuantizeOperands& operands, const GpuDescription& gpu) {
  const Launcher launcher(operands);
  std::vector<ConvertLaunch> launches;
  if (operands.global_recipe) launches.push_back(launcher.measure_global_scale(gpu));
  if (operands.recipe) {
    if (const auto fused = launcher.fused()) {
      launches.push_back(*fused);
      return launches;
    }
    if (operands.one_scale || !operands.scaling.scales.empty()) launches.push_back(launcher.measure_scales(gpu));
  }
  if (!operands.values.empty()) launches.push_back(launcher.convert(Conversion::quantize));
  return launches;
}

std::vector<ConvertLaunch> dequantize_launches(const QuantizeOperands& operands) {
  if (operands.values.empty()) return {};
  const bool is_mapped = operands.scaling.group_index || operands.scaling.layout != ScaleLayout::rows;
  return {Launcher(operands).convert(is_mapped ? Conversion::dequantize_mapped : Conversion::dequantize)};
}

std::vector<ConvertLaunch> convert_scales_launches(const ConvertScalesOperands& operands) {
  if (operands.to.scales.empty()) return {};
  const QuantizeOperands as_values{.values = operands.to.scales, .scaling = operands.from};
  return {Launcher(as_values).convert_scales(operands.to.layout)};
}

}  // namespace tilery
