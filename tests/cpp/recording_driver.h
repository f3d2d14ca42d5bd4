#pragma once

#include <cstring>
#include <deque>
#include <string>
#include <vector>

#include "runtime/driver.h"

namespace tilery {

inline GpuDescription h100() {
  return {.name = "H100",
          .capability = 90,
          .sm_count = 132,
          .shared_bytes_per_cta = 232448,
          .l2_bytes = 50 << 20,
          .memory_bytes = 80ULL << 30};
}

/// Runs nothing and touches no tensor, so that views may point anywhere. It notes what it is asked to do.
class RecordingDriver : public Driver {
 public:
  struct Launch {
    std::string kernel;
    LaunchShape shape;
    std::vector<std::byte> argument;
    Stream stream;

    template <class Params>
    [[nodiscard]] Params params() const {
      Params value;
      std::memcpy(static_cast<void*>(&value), argument.data(), sizeof value);
      return value;
    }
  };

  [[nodiscard]] const GpuDescription& gpu() const override { return description; }
  Kernel load(const KernelSource& source) override { return {&loads.emplace_back(source.name)}; }
  int resident_clusters(Kernel /*kernel*/, const LaunchShape& shape) override {
    return static_cast<int>(shape.cluster_ctas > 2 ? sms_in_large_clusters : description.sm_count) /
           static_cast<int>(shape.cluster_ctas);
  }
  TensorMap encode(const TensorMapSpec& spec) override {
    maps.push_back(spec);
    return {};
  }
  void launch(Kernel kernel, const LaunchShape& shape, std::span<const std::byte> argument, Stream stream,
              const Footprint& /*footprint*/) override {
    launches.push_back({*static_cast<std::string*>(kernel.handle), shape, {argument.begin(), argument.end()}, stream});
  }
  void* allocate(std::size_t bytes, Stream /*stream*/) override {
    allocations.push_back(bytes);
    return this;
  }
  void release(void* /*address*/, Stream /*stream*/) noexcept override { ++releases; }
  void copy(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) override { ++copies; }
  void reserve_counters() override { ++counter_reservations; }
  std::uint32_t* counters(Stream /*stream*/, int /*count*/) override { return counter_block.data(); }
  std::vector<double> time_us(const std::function<void(Stream)>& /*enqueue*/, int /*replays*/) override { return {}; }

  GpuDescription description = h100();
  int sms_in_large_clusters = 120;
  std::deque<std::string> loads;
  std::vector<TensorMapSpec> maps;
  std::vector<Launch> launches;
  std::vector<std::size_t> allocations;
  int releases = 0;
  int copies = 0;
  int counter_reservations = 0;
  std::vector<std::uint32_t> counter_block = std::vector<std::uint32_t>(counter_count);
};

}  // namespace tilery
