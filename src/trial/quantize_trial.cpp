#include "trial/quantize_trial.h"

#include <array>
#include <cmath>
#include <limits>
#include <random>
#include <span>

#include "core/format.h"
#include "core/text.h"
#include "ops/quantize_launch.h"
#include "ops/quantize_validate.h"
#include "plan/convert_kernels.h"
#include "plan/targets.h"
#include "reference/matrix.h"
#include "reference/quantize.h"

namespace tilery {
namespace {

/// All tensors of a case in one piece of memory. It starts as random bytes, which also serve as given scales and zeros.
class Tensors {
 public:
  explicit Tensors(const QuantizeCase& c) : case_(c), q_{.format = c.format, .columns = c.shape[-1]} {
    const QuantizedLayout layout = quantized_layout(c.shape, c.format);
    x_ = add(c.values, c.shape, c.values_storage);
    back_ = add(c.values, c.shape, c.values_storage);
    q_.codes = add(layout.codes_type, layout.codes_shape, c.codes_storage);
    q_.scales =
        add(c.scales_type.value_or(layout.scales_type), c.one_scale ? Dims{} : layout.scales_shape, c.scales_storage);
    if (c.has_zeros)
      q_.zeros = add(c.format.element == DType::int8 ? DType::int8 : DType::uint8, layout.scales_shape,
                     {.column_major = true});
    if (c.has_global_scale) q_.global_scale = add(fp32, {}, {});
    if (c.has_group_index) group_index_ = add(DType::int32, index_shape(c.shape), {.column_major = true});
    if (c.interleaves) {
      const Dims padded = quantized_layout(c.shape, c.format, ScaleLayout::interleaved).scales_shape;
      tiles_ = add(q_.scales.dtype, padded, {});
      random_tiles_ = add(q_.scales.dtype, padded, {});
      rows_again_ = add(q_.scales.dtype, layout.scales_shape, c.scales_storage);
      random_back_ = add(c.values, c.shape, c.values_storage);
    }
    for (std::byte& byte : bytes_) byte = static_cast<std::byte>(random_());
    fill();
  }

  [[nodiscard]] std::vector<std::byte> result_of_kernels(Device device) const {
    const std::shared_ptr<Driver> driver = driver_for(device);
    std::vector<std::byte> result = bytes_;
    const DeviceBuffer memory(*driver, result.size());
    driver->copy(memory.data(), result.data(), result.size());
    make_calls(
        memory.data(), device, [&](const TensorView& x, const Quantized& out) { quantize(x, out, case_.options); },
        [](const Quantized& x, const Quantized& out) { convert_scales(x, out); },
        [](const Quantized& x, const TensorView& out) { dequantize(x, out); });
    driver->copy(result.data(), memory.data(), result.size());
    return result;
  }

  [[nodiscard]] std::vector<std::byte> result_of_reference() const {
    std::vector<std::byte> result = bytes_;
    with_operands(result.data(), reference::quantize, reference::convert_scales, reference::dequantize);
    return result;
  }

  [[nodiscard]] std::vector<ConvertConfig> kernels() {
    std::vector<ConvertConfig> configs;
    const auto note = [&](const std::vector<ConvertLaunch>& launches) {
      for (const ConvertLaunch& launch : launches) configs.push_back(launch.config);
    };
    with_operands(
        bytes_.data(), [&](const auto& operands) { note(quantize_launches(operands, describe_target("sm_90a"))); },
        [&](const auto& operands) { note(convert_scales_launches(operands)); },
        [&](const auto& operands) { note(dequantize_launches(operands)); });
    return configs;
  }

 private:
  /// The calls of the case, in order.
  void make_calls(void* base, Device device, const auto& to_codes, const auto& to_layout, const auto& to_values) const {
    Quantized q = placed(q_, base, device);
    to_codes(placed(x_, base, device), q);
    if (group_index_) q.group_index = placed(*group_index_, base, device);
    if (!case_.interleaves) return to_values(q, placed(back_, base, device));
    const auto with_scales = [&](const TensorView& scales, ScaleLayout layout) {
      Quantized other = q;
      other.scales = placed(scales, base, device);
      other.scale_layout = layout;
      return other;
    };
    const Quantized converted = with_scales(tiles_, ScaleLayout::interleaved);
    to_layout(q, converted);
    to_values(converted, placed(back_, base, device));
    const Quantized random = with_scales(random_tiles_, ScaleLayout::interleaved);
    to_layout(random, with_scales(rows_again_, ScaleLayout::rows));
    to_values(random, placed(random_back_, base, device));
  }

  void with_operands(void* host, const auto& to_codes, const auto& to_layout, const auto& to_values) const {
    make_calls(
        host, {}, [&](const auto& x, const auto& out) { to_codes(validate_quantize(x, out, case_.options, nullptr)); },
        [&](const auto& x, const auto& out) { to_layout(validate_convert_scales(x, out, nullptr, nullptr)); },
        [&](const auto& x, const auto& out) { to_values(validate_dequantize(x, out, nullptr, nullptr)); });
  }

  /// A row for each matrix.
  static Dims index_shape(const Dims& shape) {
    Dims result(std::span(shape.begin(), std::max(shape.size() - 2, 0)));
    result.push_back(shape[-1]);
    return result;
  }

  static TensorView placed(TensorView view, void* base, Device device) {
    view.data = static_cast<std::byte*>(base) + reinterpret_cast<std::uintptr_t>(view.data);
    view.device = device;
    return view;
  }

  static Quantized placed(Quantized q, void* base, Device device) {
    for (TensorView* view :
         {&q.codes, &q.scales, q.zeros ? &*q.zeros : nullptr, q.global_scale ? &*q.global_scale : nullptr}) {
      if (view != nullptr) *view = placed(*view, base, device);
    }
    return q;
  }

  /// The view's address is an offset, until it is `placed`.
  TensorView add(DType type, const Dims& shape, const Storage& storage) {
    const Layout layout = lay_out(type, shape, storage);
    const std::size_t offset = bytes_.size();
    bytes_.resize(offset + round_up<std::size_t>(static_cast<std::size_t>(layout.buffer_bytes), 16));
    TensorView view = layout.view(&bytes_[offset], {});
    view.data = reinterpret_cast<void*>(offset + layout.origin_bytes);
    return view;
  }

  template <class Value>
  void set(const TensorView& offsets, const Value& value) {
    TensorView view = placed(offsets, bytes_.data(), {});
    if (view.rank() < 2) view = {view.data, view.dtype, {1, view.rank() == 1 ? view.shape[0] : 1}};
    for (std::int64_t batch = 0; batch < reference::batch_count(view.shape); ++batch) {
      const reference::Matrix matrix = reference::matrix_at(view, batch);
      for (std::int64_t row = 0; row < view.shape[-2]; ++row) {
        for (std::int64_t column = 0; column < view.shape[-1]; ++column) matrix.set(row, column, value(row, column));
      }
    }
  }

  /// Extremes would drown a scale that many rows share, so only blocks of one row get them.
  void fill() {
    const bool is_wild = case_.options.given_scales || (case_.format.block.rows == 1 &&
                                                        (!case_.has_global_scale || case_.options.given_global_scale));
    const double reach = case_.values == fp16 ? 0x1p13 : 0x1p125;
    std::normal_distribution<double> normal;
    set(x_, [&](std::int64_t row, std::int64_t column) {
      const double value = std::ldexp(normal(random_), static_cast<int>((row + column / 24) % 5));
      switch (is_wild ? row % 11 : 0) {
        case 1: return std::round(value) / 2;  // Many ties.
        case 3: return value * 0;
        case 4: return value / reach / 512;
        case 5: return value * reach / 16;
        case 6: return column % 150 == 7 ? -std::numeric_limits<double>::quiet_NaN() : value;
        case 7: return column % 150 == 2 ? value / 0.0 : value;
        default: return value;
      }
    });
    if (group_index_) {
      const std::int64_t blocks = block_count(case_.shape[-1], case_.format.block.columns);
      const auto wild = std::to_array<std::int64_t>({-1, blocks, INT32_MIN, INT32_MAX});
      set(*group_index_, [&](auto...) {
        const auto number = static_cast<std::int64_t>(random_() >> 1);
        return static_cast<double>(random_() % 8 == 0 ? wild[number % wild.size()] : number % blocks);
      });
    }
    if (q_.global_scale) set(*q_.global_scale, [](auto...) { return 0.003; });
    if (!case_.options.given_scales || q_.scales.dtype == DType::uint8) return;
    const std::array odd{0.0, -0.75, 1e-41, 3e38, HUGE_VAL, std::nan("")};
    set(q_.scales,
        [&](auto...) { return random_() % 8 == 0 ? odd[random_() % odd.size()] : (1 + random_() % 99) / 32.0; });
  }

  const QuantizeCase& case_;
  std::mt19937 random_{1};
  std::vector<std::byte> bytes_;
  TensorView x_;
  TensorView back_;
  Quantized q_;
  std::optional<TensorView> group_index_;
  TensorView tiles_;
  TensorView random_tiles_;  // Nothing writes them, so their padding is not zero.
  TensorView rows_again_;
  TensorView random_back_;
};

}  // namespace

TrialReport run_trial(const QuantizeCase& test, Device device) {
  constexpr std::size_t most_mismatches = 10;
  Tensors tensors(test);
  const std::vector<std::byte> got = tensors.result_of_kernels(device);
  const std::vector<std::byte> expected = tensors.result_of_reference();
  TrialReport report{.checked = std::ssize(got)};
  for (const ConvertConfig& config : tensors.kernels())
    report.kernel += concat(report.kernel.empty() ? "" : ", ", convert_source(config).name);
  for (std::int64_t at = 0; at < report.checked; ++at) {
    if (got[at] == expected[at]) continue;
    ++report.wrong;
    if (report.mismatches.size() < most_mismatches) {
      report.mismatches.push_back(
          {.index = {at}, .got = static_cast<double>(got[at]), .expected = static_cast<double>(expected[at])});
    }
  }
  report.passed = report.wrong == 0;
  return report;
}

std::vector<ConvertConfig> launched_kernels(const QuantizeCase& test) { return Tensors(test).kernels(); }

}  // namespace tilery
