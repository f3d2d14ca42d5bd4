// The real CUDA Driver, on the fake libcuda.
#pragma once

#include <dlfcn.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "fake_cuda.h"
#include "runtime/cuda_driver.h"
#include "scratch.h"
#include "tiny_kernel.h"

namespace tilery::test {

inline void* fake_symbol(const char* name) {
  static void* const library = dlopen((program_directory() / "fake_cuda/libcuda.so.1").c_str(), RTLD_NOW);
  return dlsym(library, name);
}

inline FakeThread& this_thread() {
  return *reinterpret_cast<decltype(&fake_cuda_thread)>(fake_symbol("fake_cuda_thread"))();
}

// Opened before any test runs: from then on the name libcuda.so.1 means the fake, even where there is a real one.
class OpenFake : public testing::Environment {
  void SetUp() override { ASSERT_NE(fake_symbol("fake_cuda"), nullptr) << "the fake libcuda.so.1 is not built"; }
};
inline const auto* const open_fake = testing::AddGlobalTestEnvironment(new OpenFake);

class CudaDriver : public testing::Test {
 protected:
  CudaDriver() {
    fake = {};
    this_thread() = {};
    driver = make_cuda_driver(1);
  }

  [[nodiscard]] std::vector<std::string> call_names() const {
    std::vector<std::string> names(fake.calls.size());
    std::ranges::transform(fake.calls, names.begin(), &FakeCuda::Call::name);
    return names;
  }

  [[nodiscard]] auto count_calls(const char* name) const { return std::ranges::count(call_names(), name); }

  void fail(const char* call, CUresult failure) {
    fake.failing_call = call;
    fake.failure = failure;
  }

  void launch(Kernel kernel, const LaunchShape& shape = {}, Stream stream = nullptr) const {
    driver->launch(kernel, shape, std::as_bytes(std::span(&argument, 1)), stream, {});
  }

  /// Everything that may happen inside a capture, from a cold start.
  void do_capturable_work(Stream stream) const {
    const Kernel kernel = driver->load(tiny_kernel());
    driver->resident_clusters(kernel, {});
    driver->resident_clusters(kernel, {.cluster_ctas = 2});
    driver->encode(matrix);
    const DeviceBuffer buffer(*driver, 256, stream);
    launch(kernel, {}, stream);
  }

  Scratch scratch;
  FakeCuda& fake = *reinterpret_cast<decltype(&fake_cuda)>(fake_symbol("fake_cuda"))();
  std::shared_ptr<Driver> driver;
  int argument = 42;
  TensorMapSpec matrix{
      .base = &argument, .element_bytes = 2, .rank = 2, .sizes = {100, 7}, .stride_bytes = {208}, .box = {64, 8}};
};

}  // namespace tilery::test
