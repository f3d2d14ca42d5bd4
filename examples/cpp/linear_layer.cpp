// y = relu(x @ weight.T + bias), first in one call and then through a plan.
#include <tilery/gemm.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <iostream>

#include "device_memory.h"

namespace {

constexpr int tokens = 100;
constexpr int inputs = 256;
constexpr int outputs = 384;

// Small integers, so that every sum is exact and the result can be compared with ==.
float x_at(int token, int input) { return static_cast<float>((token + 2 * input) % 7 - 3); }
float weight_at(int output, int input) { return static_cast<float>((3 * output + input) % 5 - 2); }
float bias_at(int output) { return static_cast<float>(output % 3); }

std::uint16_t to_bf16(float value) { return static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(value) >> 16); }

bool is_right(const float* y) {
  for (int token = 0; token < tokens; ++token) {
    for (int output = 0; output < outputs; ++output) {
      float sum = bias_at(output);
      for (int input = 0; input < inputs; ++input) sum += x_at(token, input) * weight_at(output, input);
      if (y[token * outputs + output] != std::max(sum, 0.0F)) return false;
    }
  }
  return true;
}

bool run(tilery::Device device) {
  const auto x_data = allocate<std::uint16_t>(tokens * inputs, device);
  const auto weight_data = allocate<std::uint16_t>(outputs * inputs, device);
  const auto bias_data = allocate<float>(outputs, device);
  const auto y_data = allocate<float>(tokens * outputs, device);
  for (int i = 0; i < tokens * inputs; ++i) x_data[i] = to_bf16(x_at(i / inputs, i % inputs));
  for (int i = 0; i < outputs * inputs; ++i) weight_data[i] = to_bf16(weight_at(i / inputs, i % inputs));
  for (int i = 0; i < outputs; ++i) bias_data[i] = bias_at(i);

  const tilery::TensorView x{x_data.get(), tilery::bf16, {tokens, inputs}, device};
  const tilery::TensorView weight{weight_data.get(), tilery::bf16, {outputs, inputs}, device};
  const tilery::TensorView bias{bias_data.get(), tilery::fp32, {outputs}, device};
  const tilery::TensorView y{y_data.get(), tilery::fp32, {tokens, outputs}, device};

  tilery::GemmOptions options{.bias = bias, .activation = tilery::Activation::relu};
  tilery::gemm(x, weight.transposed(), y, options);
  synchronize(device);
  if (!is_right(y_data.get())) return false;

  // Planning compiles and loads the kernel. Running a plan never compiles, allocates or synchronises.
  const tilery::GemmPlan plan = tilery::plan_gemm(x, weight.transposed(), y, {}, options);
  const auto scratch = allocate<std::byte>(plan.workspace_bytes(), device);
  std::cout << "kernel: " << plan.describe() << '\n';

  std::fill_n(y_data.get(), tokens * outputs, -1.0F);
  options.workspace = {scratch.get(), plan.workspace_bytes()};
  plan.run(x, weight.transposed(), y, options);
  synchronize(device);
  return is_right(y_data.get());
}

}  // namespace

int main() {
  try {
    const tilery::Device device = pick_device();
    const bool passed = run(device);
    std::cout << (passed ? "passed" : "FAILED") << " on the " << (device == tilery::Device::cpu() ? "CPU\n" : "GPU\n");
    return passed ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
